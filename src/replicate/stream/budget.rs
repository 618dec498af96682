//! How a slice is shared among writers, and the memory that each must hold before it starts.

use crate::bigquery::storage::{MAX_MESSAGE, STREAM_WINDOW};

const MIB: u64 = 1 << 20;

/// For all writers of the process. The rest of 512 MB is for the allocator's slack and the run.
pub const TOTAL_MIB: u32 = 260;

const ROW_GROUP: u64 = 24 * MIB;
/// A column's dictionary and its open page, which count towards the row group.
const OPEN_COLUMN: u64 = 64 << 10;
/// A column's compressor, which does not.
const COMPRESSOR: u64 = 128 << 10;
/// Writers for more would exceed the total. A wider table's rows wait as Arrow until they fill a
/// row group, and are then encoded a band of columns at a time.
const MOST_OPEN_COLUMNS: usize = 1000;
const BAND_COLUMNS: usize = 200;
/// Well under the total, since the allocator may keep as much for each thread that has decoded.
pub const WAITING_ROWS: usize = 112 << 20;
/// The parts that a store holds.
const UPLOADING: u64 = 16 * MIB;
/// With those parts it takes a whole row group, so that the next can begin at once.
pub const QUEUED: u64 = 12 * MIB;
/// In logical bytes, so that a slice is not cut into small files for the sake of speed.
const LEAST_PER_WRITER: u64 = 256 * MIB;
const LEAST_PER_STREAM: u64 = 16 * MIB;
/// One stream of BigQuery's is slower than one core.
const STREAMS_PER_WRITER: u64 = 4;
const ROWS_PER_MESSAGE: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: u64,
    /// Logical, so before any compression.
    pub bytes: u64,
    pub leaves: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub writers: usize,
    /// That each writer reads at once.
    pub streams: usize,
    /// For each writer.
    pub mib: u32,
}

/// How many of a table's columns have a writer at one time.
pub fn open_columns(leaves: usize) -> usize {
    if leaves <= MOST_OPEN_COLUMNS { MOST_OPEN_COLUMNS } else { BAND_COLUMNS }
}

pub fn row_group_bytes(leaves: usize) -> usize {
    (ROW_GROUP + leaves as u64 * OPEN_COLUMN) as usize
}

pub fn share(Size { rows, bytes, leaves }: Size, most_writers: usize) -> Share {
    // NULLs are free in BigQuery's count and not in Arrow.
    let in_arrow = bytes.saturating_add(rows.saturating_mul(leaves as u64));
    let message = (in_arrow / rows.max(1)).saturating_mul(ROWS_PER_MESSAGE);
    let message = message.min(in_arrow).min(MAX_MESSAGE as u64);
    let streams = match message {
        ..=ROW_GROUP => (bytes / LEAST_PER_STREAM).clamp(1, STREAMS_PER_WRITER),
        _ => 1,
    };
    let arriving = streams * (u64::from(STREAM_WINDOW) + message);
    let held =
        (arriving + 2 * message + ROW_GROUP + QUEUED + UPLOADING).min(in_arrow.saturating_mul(4));
    let needed = held + leaves as u64 * (OPEN_COLUMN + COMPRESSOR);
    let mib = needed.div_ceil(MIB).clamp(1, TOTAL_MIB.into()) as u32;
    let writers = bytes.div_ceil(LEAST_PER_WRITER).clamp(1, (TOTAL_MIB / mib).into()) as usize;
    Share { writers: writers.min(most_writers), streams: streams as usize, mib }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_follow_the_size_and_never_need_more_than_there_is() {
        let cases = [
            // (case, rows, bytes, leaves, writers, streams, MiB)
            ("empty", 0, 0, 2, 1, 1, 1),
            ("small", 1_000, MIB, 10, 1, 1, 6),
            ("large", 1 << 32, 1 << 40, 10, 3, 4, 72),
            ("rows of 400 bytes", 1 << 30, 400 << 30, 20, 3, 4, 75),
            ("huge rows", 1_000, 10 << 30, 2, 1, 1, TOTAL_MIB),
            ("wide", 1 << 20, 80 << 30, 10_000, 1, 1, TOTAL_MIB),
        ];
        for (case, rows, bytes, leaves, writers, streams, mib) in cases {
            let found = share(Size { rows, bytes, leaves }, 32);
            assert_eq!(found, Share { writers, streams, mib }, "{case}");
        }
    }
}
