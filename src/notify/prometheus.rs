//! A text file for the node exporter's textfile collector.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;

use super::Ending;

type Reading = fn(&Ending) -> f64;

const TABLE_METRICS: [(&str, &str, Reading); 6] = [
    ("success", "1 if the table succeeded in the last run, else 0", |ending| {
        f64::from(ending.error.is_none())
    }),
    ("duration_seconds", "How long the table took", |ending| ending.took.as_secs_f64()),
    ("partitions_copied", "Partitions published", |ending| ending.modified.len() as f64),
    ("rows_copied", "Rows published", |ending| ending.rows as f64),
    ("copied_bytes", "Bytes published", |ending| ending.bytes_copied as f64),
    ("billed_bytes", "Bytes billed for queries over the table", |ending| {
        ending.bytes_billed as f64
    }),
];

/// Replaces the file in one step, so that a scrape never sees half of it.
pub fn write(path: &Path, tables: &[(String, Ending)], now: Timestamp) -> Result<()> {
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        writeln!(text, "# HELP bqferry_{name} {help}.\n# TYPE bqferry_{name} gauge")?;
        samples
            .iter()
            .try_for_each(|(labels, value)| writeln!(text, "bqferry_{name}{labels} {value}"))
    };
    gauge(
        "last_run_timestamp_seconds",
        "When the last run ended",
        vec![(String::new(), now.as_second() as f64)],
    )?;
    for (name, help, read) in TABLE_METRICS {
        // JSON's escapes are the format's too. A series given twice would void the whole file.
        let samples = tables.iter().unique_by(|(replica, _)| replica);
        let samples = samples.map(|(replica, ending)| {
            (format!("{{table={}}}", serde_json::json!(replica)), read(ending))
        });
        gauge(&format!("table_{name}"), help, samples.collect())?;
    }
    let unfinished = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let written =
        std::fs::write(&unfinished, text).and_then(|()| std::fs::rename(&unfinished, path));
    written.with_context(|| format!("cannot write `prometheus.textfile`, {}", path.display()))
}
