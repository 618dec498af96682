//! What a file that is already in a replica's store holds.

use anyhow::{Context, Result, bail};

use crate::files::{Contents, Footer, Scanner, read_footer};
use crate::store::Store;
use crate::table::mapping::Format;

const FOOTER_GUESS: u64 = 64 << 10;
const AVRO_PIECE: u64 = 8 << 20;

/// Reads only a Parquet file's footer. Avro has its counts all through the file.
pub async fn inspect(store: &dyn Store, key: &str, size: u64, format: Format) -> Result<Contents> {
    let read =
        async |range| store.get(key, Some(range)).await?.with_context(|| format!("{key} is gone"));
    let unreadable = || format!("{key} is not a whole {} file", format.extension());
    let mut scanner = Scanner::new(format);
    let start = if format == Format::Parquet { size.saturating_sub(FOOTER_GUESS) } else { 0 };
    for from in (start..size).step_by(AVRO_PIECE as usize) {
        scanner.feed(&read(from..size.min(from + AVRO_PIECE)).await?);
    }
    let footer = match scanner.finish().with_context(unreadable)? {
        Footer::Needs(length) => {
            let start = size.checked_sub(length).with_context(unreadable)?;
            read_footer(&read(start..size).await?).with_context(unreadable)?
        }
        read => read,
    };
    let Footer::Read(contents) = footer else { bail!(unreadable()) };
    Ok(contents)
}
