//! Counts the rows that two sets of files have in common.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tempfile::SpooledTempFile;
use tokio_util::sync::CancellationToken;

use super::checksum::{Checksums, RowDigest};
use super::read::visit_file_rows;
use crate::bigquery::Interrupted;
use crate::rewrite::parquet_rows::BOUNDED_BUFFER_BYTES;
use crate::rewrite::range_reader::decode_object;
use crate::store::{Object, Store};
use crate::table::mapping::Format;
use crate::table::schema::Field;

/// About 55 MB of map entries.
const MAX_DIGESTS_PER_PASS: usize = 1_500_000;
/// 524,288 rows. The digests of more rows move to an unnamed temporary file.
const MAX_SPOOL_MEMORY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowOverlap {
    pub old_rows: u64,
    /// The size of the multiset intersection: `old_rows` if the new rows include all the old.
    pub common_rows: u64,
}

/// Compares rows by a 128-bit digest of `fields`, which are as for [`Checksums::new`]: both sets
/// must store a decimal with its field's scale. A column that a file lacks is NULL.
///
/// Each file is read once, and memory use does not depend on the row count. Large inputs take 16
/// bytes for each row in the temporary directory.
pub async fn count_common_rows(
    old: &[(Arc<dyn Store>, Object)],
    new: &[(Arc<dyn Store>, Object)],
    format: Format,
    fields: &[Field],
    stop: &CancellationToken,
) -> Result<RowOverlap> {
    let checksums = Arc::new(Checksums::new(fields));
    let mut old = spool_digests(old, format, &checksums, stop).await?;
    let mut new = spool_digests(new, format, &checksums, stop).await?;
    let stop = stop.child_token();
    let _cancel_on_drop = stop.clone().drop_guard();
    tokio::task::spawn_blocking(move || {
        let common_rows = count_common_digests(&mut old, &mut new, MAX_DIGESTS_PER_PASS, &stop)?;
        Ok(RowOverlap { old_rows: old.row_count, common_rows })
    })
    .await?
}

async fn spool_digests(
    files: &[(Arc<dyn Store>, Object)],
    format: Format,
    checksums: &Arc<Checksums>,
    stop: &CancellationToken,
) -> Result<DigestSpool> {
    let mut spool = DigestSpool::new();
    for (store, object) in files {
        let (checksums, key) = (checksums.clone(), &object.key);
        let decoded = decode_object(store.clone(), object.clone(), stop, move |file| {
            visit_file_rows(&file, format, BOUNDED_BUFFER_BYTES, |row| {
                Ok(spool.append_digest(&checksums.digest_row(row)?)?)
            })?;
            Ok(spool)
        });
        spool = match decoded.await {
            Ok(Ok(spool)) => spool,
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => return Err(error.context(format!("cannot read {key} from its store"))),
            Ok(Err(error)) if error.is::<SpoolError>() => return Err(error),
            Ok(Err(error)) => {
                return Err(error).context(format!("cannot decode the rows of {key}"));
            }
        };
    }
    Ok(spool)
}

/// Each pass counts the `max_digests` smallest distinct digests of `old` that no earlier pass
/// counted, so duplicate rows cannot exceed the memory limit.
fn count_common_digests(
    old: &mut DigestSpool,
    new: &mut DigestSpool,
    max_digests: usize,
    stop: &CancellationToken,
) -> Result<u64> {
    let (mut common_rows, mut first) = (0, RowDigest::default());
    loop {
        // This pass covers the digests from `first` up to, and excluding, `end`.
        let (mut counts, mut end) = (BTreeMap::<RowDigest, u64>::new(), None);
        let is_in_range =
            |digest, end: Option<_>| first <= digest && end.is_none_or(|end| digest < end);
        old.visit_digests(stop, |digest| {
            if is_in_range(digest, end) {
                *counts.entry(digest).or_default() += 1;
                if counts.len() > max_digests {
                    end = counts.pop_last().map(|(largest, _)| largest);
                }
            }
        })?;
        new.visit_digests(stop, |digest| {
            if is_in_range(digest, end)
                && let Some(count @ 1..) = counts.get_mut(&digest)
            {
                *count -= 1;
                common_rows += 1;
            }
        })?;
        let Some(end) = end else { return Ok(common_rows) };
        first = end;
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use a temporary file for row digests; set TMPDIR to a writable directory with 16 bytes \
     free for each row"
)]
struct SpoolError(#[from] io::Error);

/// The digests of a set of rows, so that further passes need no download and no decoding.
struct DigestSpool {
    file: BufWriter<SpooledTempFile>,
    row_count: u64,
}

impl DigestSpool {
    fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(MAX_SPOOL_MEMORY_BYTES)), row_count: 0 }
    }

    fn append_digest(&mut self, digest: &RowDigest) -> Result<(), SpoolError> {
        self.row_count += 1;
        Ok(self.file.write_all(digest.map(u64::to_be_bytes).as_flattened())?)
    }

    fn visit_digests(
        &mut self,
        stop: &CancellationToken,
        mut visit: impl FnMut(RowDigest),
    ) -> Result<()> {
        self.file.rewind().map_err(SpoolError)?;
        let (mut input, mut words) = (BufReader::new(self.file.get_mut()), [[0; 8]; 2]);
        for index in 0..self.row_count {
            ensure!(index % 4096 != 0 || !stop.is_cancelled(), Interrupted);
            input.read_exact(words.as_flattened_mut()).map_err(SpoolError)?;
            visit(words.map(u64::from_be_bytes));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use itertools::Itertools;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::rewrite::tests::fixtures::{FORMATS, Fixture, create_order, encode_orders};
    use crate::rewrite::{Transform, rewrite_file};
    use crate::table::schema::Kind;

    type File = (Arc<dyn Store>, Object);

    fn store_orders(fixture: &Fixture, format: Format, orders: &[Value]) -> File {
        fixture.store_file(&encode_orders(format, orders))
    }

    fn create_fields() -> Vec<Field> {
        let item = vec![Field::new("sku", Kind::String), Field::new("quantity", Kind::Int64)];
        vec![
            Field::new("id", Kind::Int64),
            Field::new("email", Kind::String),
            Field::new("items", Kind::Struct(item)).repeated(),
        ]
    }

    async fn count_rows(old: &[File], new: &[File], format: Format) -> Result<(u64, u64)> {
        let stop = CancellationToken::new();
        let overlap = count_common_rows(old, new, format, &create_fields(), &stop).boxed().await?;
        Ok((overlap.old_rows, overlap.common_rows))
    }

    #[tokio::test]
    async fn counts_the_multiset_intersection_across_files() {
        for format in FORMATS {
            let fixture = Fixture::new();
            let store_ids = |ids: &[i64]| {
                store_orders(&fixture, format, &ids.iter().copied().map(create_order).collect_vec())
            };
            let old = [store_ids(&[1, 1, 2]), store_ids(&[]), store_ids(&[1, 3])];
            let new = [store_ids(&[4, 2, 1]), store_ids(&[2, 1])];
            assert_eq!(count_rows(&old, &new, format).await.unwrap(), (5, 3));
            assert_eq!(count_rows(&old, &old, format).await.unwrap(), (5, 5));
            assert_eq!(count_rows(&old, &[], format).await.unwrap(), (5, 0));
            assert_eq!(count_rows(&[], &new, format).await.unwrap(), (0, 0));
        }
    }

    #[tokio::test]
    async fn compares_nested_values_and_only_the_given_fields() {
        for format in FORMATS {
            let fixture = Fixture::new();
            let mut orders = [create_order(1), create_order(2)];
            let old = [store_orders(&fixture, format, &orders)];
            orders[0]["price"] = json!(99);
            orders[1]["Items"][1]["quantity"] = json!(99);
            let new = [store_orders(&fixture, format, &orders)];
            assert_eq!(count_rows(&old, &new, format).await.unwrap(), (2, 1));
        }
    }

    #[tokio::test]
    async fn treats_a_missing_column_as_null() {
        for format in FORMATS {
            let fixture = Fixture::new();
            // Only order 3 has a NULL email.
            let new = store_orders(&fixture, format, &[create_order(2), create_order(3)]);
            let transform = Arc::new(Transform::default().remove_columns(["email"]));
            let (location, stop) = (fixture.create_location(), CancellationToken::new());
            let destination = (new.0.clone(), &location);
            rewrite_file(new.clone(), destination, format, transform, &stop).await.unwrap();
            let old = [fixture.open_file(&location)];
            assert_eq!(count_rows(&old, &[new], format).await.unwrap(), (2, 1));
        }
    }

    #[tokio::test]
    async fn fails_on_unreadable_files_and_on_cancellation() {
        for format in FORMATS {
            let fixture = Fixture::new();
            let bytes = encode_orders(format, &[create_order(1)]);
            let valid = [fixture.store_file(&bytes)];
            let truncated = [fixture.store_file(&bytes[..bytes.len() - 1])];
            let error = count_rows(&valid, &truncated, format).await.unwrap_err();
            assert!(error.to_string().starts_with("cannot decode the rows of"), "{error:#}");

            let stop = CancellationToken::new();
            let mistyped = [Field::new("customer", Kind::String)];
            let error = count_common_rows(&valid, &valid, format, &mistyped, &stop).await;
            assert!(format!("{:#}", error.unwrap_err()).contains("column `customer`"));

            stop.cancel();
            let error = count_common_rows(&valid, &valid, format, &create_fields(), &stop).await;
            assert!(error.unwrap_err().is::<Interrupted>());

            std::fs::remove_file(format!("/{}", valid[0].1.key)).unwrap();
            let error = count_rows(&valid, &[], format).await.unwrap_err();
            assert!(error.to_string().ends_with("from its store"), "{error:#}");
        }
    }

    proptest! {
        #[test]
        fn the_count_is_independent_of_the_pass_size(
            old in prop::collection::vec(0..20_u64, 0..60),
            new in prop::collection::vec(0..20_u64, 0..60),
            max_digests in 1..25_usize,
        ) {
            let [mut old_spool, mut new_spool] = [&old, &new].map(|values| {
                let mut spool = DigestSpool::new();
                values.iter().for_each(|value| spool.append_digest(&[value / 4, value % 4]).unwrap());
                spool
            });
            let count_value = |values: &[u64], value| values.iter().filter(|&&v| v == value).count();
            let expected: usize =
                (0..20).map(|value| count_value(&old, value).min(count_value(&new, value))).sum();
            let stop = CancellationToken::new();
            let actual = count_common_digests(&mut old_spool, &mut new_spool, max_digests, &stop);
            prop_assert_eq!(actual.unwrap(), expected as u64);
        }
    }
}
