//! Reads the rows of one of a replica's files.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::checksum::{Checksums, Tally};
use crate::files::datum::Datum;
use crate::files::{Contents, Footer, Leaves, Scanner};
use crate::rewrite::parquet_rows::{read_metadata, visit_rows};
use crate::rewrite::range_reader::{RangeReader, SequentialReader, decode_object};
use crate::store::{Object, Store};
use crate::table::mapping::Format;

const AVRO_BUFFER_BYTES: usize = 256 << 10;

pub struct Inspection {
    pub tally: Tally,
    pub leaves: Leaves,
}

/// The inner error says why the file is corrupt; the outer one, why the store could not be read.
/// Values are read only if there are `checksums`.
pub async fn inspect(
    store: Arc<dyn Store>,
    object: Object,
    format: Format,
    checksums: Option<Arc<Checksums>>,
    stop: &CancellationToken,
) -> Result<Result<Inspection>> {
    decode_object(store, object, stop, move |file| {
        let mut tally = Tally::default();
        let Contents { rows, leaves, .. } = match (checksums, format) {
            (None, Format::Parquet) => Contents::of(&read_metadata(&file)?)?,
            (None, Format::Avro | Format::PlainAvro) => scan_avro(&file, |_| Ok(()))?,
            // One request for each row group, whatever its size.
            (Some(checksums), _) => visit_file_rows(&file, format, u64::MAX, |row| {
                checksums.add_row(row, &mut tally);
                Ok(())
            })?,
        };
        Ok(Inspection { tally: Tally { rows, ..tally }, leaves })
    })
    .await
}

/// Calls `visit` with each row, and checks the row count that the file declares. For
/// `parquet_buffer_bytes`, see [`visit_rows`].
pub(super) fn visit_file_rows(
    file: &RangeReader,
    format: Format,
    parquet_buffer_bytes: u64,
    mut visit: impl FnMut(&Datum) -> Result<()>,
) -> Result<Contents> {
    let mut row_count = 0;
    let mut visit = |row: &Datum| {
        row_count += 1;
        visit(row)
    };
    let contents = match format {
        Format::Parquet => {
            let metadata = read_metadata(file)?;
            for group in metadata.row_groups() {
                visit_rows(file, group, parquet_buffer_bytes, &mut visit)?;
            }
            Contents::of(&metadata)?
        }
        Format::Avro | Format::PlainAvro => scan_avro(file, |input| {
            apache_avro::Reader::new(input)?.try_for_each(|row| {
                file.check_cancelled()?;
                visit(&Datum::from_avro(row?)?)
            })
        })?,
    };
    ensure!(row_count == contents.rows, "it declares {} rows and holds {row_count}", contents.rows);
    Ok(contents)
}

/// Avro has no footer, so even a row count takes the whole file, including what `decode` leaves.
fn scan_avro(
    file: &RangeReader,
    decode: impl FnOnce(&mut BufReader<ScanningReader>) -> Result<()>,
) -> Result<Contents> {
    let reader = ScanningReader { input: file.open_at(0), scanner: Scanner::new(Format::Avro) };
    let mut input = BufReader::with_capacity(AVRO_BUFFER_BYTES, reader);
    decode(&mut input)?;
    io::copy(&mut input, &mut io::sink())?;
    let Footer::Read(contents) = input.get_ref().scanner.finish()? else { bail!("it is not Avro") };
    Ok(contents)
}

/// Feeds `scanner` every byte that is read.
struct ScanningReader {
    input: SequentialReader,
    scanner: Scanner,
}

impl Read for ScanningReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(output)?;
        self.scanner.feed(&Bytes::copy_from_slice(&output[..length]));
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::rewrite::tests::fixtures::{FORMATS, Fixture, create_order, encode_orders};
    use crate::table::schema::{Field, Kind};

    #[tokio::test]
    async fn counts_rows_and_reports_truncation_as_corruption() {
        let (fixture, stop) = (Fixture::new(), CancellationToken::new());
        let checksums = Arc::new(Checksums::new(&[Field::new("id", Kind::Int64)]));
        let modes = [(None, 0), (Some(checksums), 2)];
        for (format, (checksums, sum_count)) in FORMATS.into_iter().cartesian_product(modes) {
            let bytes = encode_orders(format, &(0..10).map(create_order).collect_vec());
            let inspect_bytes = async |bytes| {
                let (store, object) = fixture.store_file(bytes);
                inspect(store, object, format, checksums.clone(), &stop).await.unwrap()
            };
            let tally = inspect_bytes(&bytes[..]).await.unwrap().tally;
            assert_eq!((tally.rows, tally.sums.len()), (10, sum_count));
            assert!(inspect_bytes(&bytes[..bytes.len() - 1]).await.is_err());
        }
    }
}
