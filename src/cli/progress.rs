//! Standard error: progress bars on a terminal, and plain log lines anywhere else.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::output::{ANOTHER_SHARDS, bytes, count};
use crate::replicate::{Observer, Status, TableReport};
use crate::retry::abbreviate_logged_causes;

pub struct Progress {
    bars: MultiProgress,
    is_terminal: bool,
    overall: ProgressBar,
    tables: Mutex<HashMap<String, ProgressBar>>,
}

/// Lifts the bars while a log line is written, and omits the cause of an outage that is already logged.
struct LogWriter(MultiProgress);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let text = abbreviate_logged_causes(&String::from_utf8_lossy(line));
        self.0.suspend(|| std::io::stderr().write_all(text.as_bytes())).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Progress {
    pub fn install(verbose: bool) -> Arc<Self> {
        let bars = MultiProgress::new();
        let is_terminal = std::io::stderr().is_terminal() && !bars.is_hidden();
        let writer = bars.clone();
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(move || LogWriter(writer.clone()));
        let lines = if is_terminal { lines.without_time().boxed() } else { lines.boxed() };
        // Only our own lines: at some levels the libraries log signed headers.
        let ours =
            Targets::new().with_target("bqferry", if verbose { Level::DEBUG } else { Level::INFO });
        tracing_subscriber::registry().with(lines.with_filter(ours)).init();
        Arc::new(Self {
            bars,
            is_terminal,
            overall: ProgressBar::hidden(),
            tables: Mutex::default(),
        })
    }

    pub fn begin(&self, run_id: &str, tables: usize) {
        self.log(format_args!("run {run_id}: {}", count(tables as u64, "table")));
        self.overall.set_length(tables as u64);
        self.show(self.overall.clone(), "{spinner} {pos}/{len} tables, {elapsed}");
    }

    pub fn end(&self) {
        self.overall.finish_and_clear();
    }

    fn show(&self, bar: ProgressBar, template: &str) -> ProgressBar {
        bar.set_style(
            ProgressStyle::with_template(template)
                .expect("the template is ours")
                .progress_chars("=> "),
        );
        if self.is_terminal {
            self.bars.add(bar.clone()).enable_steady_tick(Duration::from_millis(200));
        }
        bar
    }

    /// On a terminal the bars and the closing table say the same.
    fn log(&self, line: std::fmt::Arguments) {
        if !self.is_terminal {
            tracing::info!("{line}");
        }
    }
}

fn amounts(report: &TableReport) -> String {
    format!("{}, {}", count(report.rows, "row"), bytes(report.bytes_copied))
}

impl Observer for Progress {
    fn planned(&self, replica: &str, partitions: u64) {
        self.log(format_args!("{replica}: {} to copy", count(partitions, "partition")));
        let new_bar = || {
            self.show(
                ProgressBar::hidden().with_prefix(replica.to_owned()),
                "{prefix:32!} [{bar:24}] {pos}/{len} {wide_msg}",
            )
        };
        self.tables
            .lock()
            .expect("not poisoned")
            .entry(replica.to_owned())
            .or_insert_with(new_bar)
            .set_length(partitions);
    }

    fn published(&self, so_far: &TableReport) {
        if let Some(bar) = self.tables.lock().expect("not poisoned").get(&so_far.replica) {
            bar.set_position(so_far.partitions_copied);
            bar.set_message(amounts(so_far));
            let planned = bar.length().unwrap_or_default();
            self.log(format_args!(
                "{}: published {} of {planned} ({})",
                so_far.replica,
                so_far.partitions_copied,
                amounts(so_far)
            ));
        }
    }

    fn finished(&self, report: &TableReport) {
        if let Some(bar) = self.tables.lock().expect("not poisoned").remove(&report.replica) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
        self.overall.inc(1);
        match (&report.error, report.status) {
            (Some(error), _) => tracing::error!("{} -> {}: {error}", report.source, report.replica),
            _ if report.left_to_another_shard => {
                self.log(format_args!("{}: {ANOTHER_SHARDS}", report.replica))
            }
            (None, Status::Unchanged) => self.log(format_args!("{}: unchanged", report.replica)),
            (None, _) => {
                self.log(format_args!("{}: replicated in {:.1} s", report.replica, report.seconds))
            }
        }
    }
}
