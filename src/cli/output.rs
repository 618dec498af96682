//! Standard output: a closing table for people, or one JSON document.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use super::plan_text;
use crate::replicate::preview::{Cost, TablePreview};
use crate::run::Run;
use crate::{housekeep, replicate};

pub const ANOTHER_SHARDS: &str = "left to another shard";

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn fatal(self, error: &anyhow::Error) {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        if self.json {
            // The exit status is already non-zero.
            let _ = self.print(
                json!({"run_id": null, "tables": [], "error": format!("{error:#}")}),
                String::new,
            );
        }
    }

    pub fn replicated(
        self,
        run: &Run,
        reports: &[replicate::TableReport],
        kept: &[housekeep::TableReport],
    ) -> Result<()> {
        for kept in kept {
            match &kept.error {
                Some(error) => {
                    tracing::warn!("{}: housekeeping is left for later: {error}", kept.replica)
                }
                None if kept.files_deleted > 0 => {
                    tracing::info!(
                        "{}: deleted {} of replaced data",
                        kept.replica,
                        bytes(kept.bytes_deleted)
                    );
                }
                None => {}
            }
        }
        let billed = reports.iter().map(|report| report.bytes_billed).sum::<u64>()
            + run.metadata_bytes_billed();
        let usd = run.config.prices.query_usd(billed);
        let read = reports.iter().map(|report| report.read_bytes).sum();
        let read_usd = run.config.prices.read_usd(read);
        let document = json!({
            "run_id": run.id,
            "tables": reports,
            "metadata_bytes_billed": run.metadata_bytes_billed(),
            "query_usd": usd,
            "read_usd": read_usd,
            "interrupted": run.stop.is_cancelled(),
        });
        self.print(document, || {
            let rows = reports.iter().map(|report| {
                let status = if report.left_to_another_shard {
                    ANOTHER_SHARDS.into()
                } else if report.left_glob && report.status == replicate::Status::Unchanged {
                    "left its glob".into()
                } else {
                    word(report.status)
                };
                let counts = [
                    report.partitions_copied,
                    report.partitions_skipped,
                    report.partitions_dropped,
                    report.partitions_archived,
                    report.rows,
                ];
                let names = [report.source.clone(), report.replica.clone(), status];
                names
                    .into_iter()
                    .chain(counts.map(number))
                    .chain([report.bytes_copied, report.bytes_billed].map(bytes))
                    .collect()
            });
            let header = [
                "SOURCE", "REPLICA", "STATUS", "COPIED", "SKIPPED", "DROPPED", "ARCHIVED", "ROWS",
                "SIZE", "BILLED",
            ];
            let failures = failures(reports.iter().map(|report| (&report.replica, &report.error)));
            let streams = match read {
                0 => String::new(),
                _ => format!(" Streams read about {} ({}).", bytes(read), dollars(read_usd)),
            };
            format!(
                "{}\nQueries billed {} ({}).{streams}{failures}",
                table(&header, 3, rows),
                bytes(billed),
                dollars(usd)
            )
        })
    }

    pub fn planned(self, run: &Run, previews: &[TablePreview]) -> Result<()> {
        let total = previews.iter().fold(Cost::default(), |total, preview| total + preview.cost);
        let document = json!({"run_id": run.id, "tables": previews, "total": total, "max_cost": run.budget.max_cost});
        self.print(document, || plan_text::render(previews, total, run.budget.max_cost))
    }

    pub fn housekept(
        self,
        run: &Run,
        reports: &[housekeep::TableReport],
        dry_run: bool,
    ) -> Result<()> {
        self.print(json!({"run_id": run.id, "dry_run": dry_run, "tables": reports}), || {
            let rows = reports.iter().map(|report| {
                let counts =
                    [report.deleted.len() as u64, report.files_deleted, report.uploads_aborted]
                        .map(number);
                [report.replica.clone()]
                    .into_iter()
                    .chain(counts)
                    .chain([bytes(report.bytes_deleted)])
                    .collect()
            });
            let listed = reports.iter().filter(|_| dry_run).flat_map(|report| &report.deleted);
            format!(
                "{}{}\n{}{}",
                listed.map(|folder| format!("would delete {folder}\n")).collect::<String>(),
                table(&["REPLICA", "FOLDERS", "FILES", "UPLOADS", "SIZE"], 1, rows),
                if dry_run {
                    "Nothing was deleted: this is a dry run."
                } else if reports.iter().all(|kept| kept.files_deleted + kept.uploads_aborted == 0) {
                    "Nothing was deleted. Replaced data waits for `housekeeping.expired-path-duration`."
                } else {
                    "That is what was deleted."
                },
                failures(reports.iter().map(|report| (&report.replica, &report.error)))
            )
        })
    }

    pub fn print(self, document: Value, text: impl FnOnce() -> String) -> Result<()> {
        let report = if self.json { document.to_string() } else { text() };
        finish_stdout(writeln!(std::io::stdout(), "{report}"))
    }
}

/// Flushes standard output after a write that returned `written`. A closed pipe is not an error,
/// since its reader chose to stop.
pub fn finish_stdout(written: std::io::Result<()>) -> Result<()> {
    match written.and_then(|()| std::io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output, so the output is incomplete"),
    }
}

/// Columns after the first `text_columns` are numbers.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A paragraph for each table that failed.
pub fn failures<'a>(tables: impl Iterator<Item = (&'a String, &'a Option<String>)>) -> String {
    tables
        .filter_map(|(name, error)| Some(format!("\n\n{name} failed: {}", error.as_ref()?)))
        .collect()
}

/// An enum's value, as JSON spells it.
pub fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

pub fn number(value: u64) -> String {
    HumanCount(value).to_string()
}

pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn bytes(value: u64) -> String {
    HumanBytes(value).to_string()
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.005 { "under $0.01".to_owned() } else { format!("${amount:.2}") }
}
