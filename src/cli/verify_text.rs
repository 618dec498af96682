//! The report of `verify`, which must stand on its own when it is filed away.

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::output::{bytes, count, dollars, number, table, word};
use crate::run::Run;
use crate::verify::{Difference, Status, TableReport};

/// For each table; `--json` has them all.
const DIFFERENCES_SHOWN: usize = 100;

const COMPARED: [&str; 4] = [
    "the declared columns and partition keys, against the source's schema",
    "each selected partition: that it is present, and that the source's fingerprint is as when it was copied",
    "each partition's files and bytes in the store, against what was published",
    "the rows that those files declare, against the source's",
];
const COMPARED_DEEP: &str = "every value: a SHA-256 checksum of each column and nested field, and one of whole rows, against BigQuery's";

#[derive(Serialize)]
pub struct Report<'a> {
    run_id: &'a str,
    version: &'static str,
    started: Timestamp,
    finished: Timestamp,
    deep: bool,
    from: Option<jiff::civil::Date>,
    to: Option<jiff::civil::Date>,
    table_patterns: &'a [String],
    compared: Vec<&'static str>,
    not_checked: Vec<&'static str>,
    tables: &'a [TableReport],
    partitions_archived: u64,
    archived_rows: u64,
    tables_left_glob: u64,
    bytes_billed: u64,
    query_usd: f64,
    verdict: Status,
}

impl<'a> Report<'a> {
    pub fn new(run: &'a Run, started: Timestamp, deep: bool, tables: &'a [TableReport]) -> Self {
        let bytes_billed = tables.iter().map(|table| table.bytes_billed).sum::<u64>()
            + run.metadata_bytes_billed();
        let has = |status: &Status| tables.iter().any(|table| table.status == *status);
        let values = if deep {
            "the sign of a floating-point zero, and the values in kept partitions"
        } else {
            "the values in the files; --deep compares them"
        };
        Self {
            run_id: &run.id,
            version: env!("CARGO_PKG_VERSION"),
            started,
            finished: Timestamp::now(),
            deep,
            from: run.options.window.from,
            to: run.options.window.to,
            table_patterns: &run.options.tables,
            compared: COMPARED.into_iter().chain(deep.then_some(COMPARED_DEEP)).collect(),
            not_checked: vec![values, "how a query engine reads the files"],
            tables,
            partitions_archived: tables.iter().map(|table| table.partitions_archived).sum(),
            archived_rows: tables.iter().map(|table| table.archived_rows).sum(),
            tables_left_glob: tables.iter().filter(|table| table.left_glob).count() as u64,
            bytes_billed,
            query_usd: run.config.prices.query_usd(bytes_billed),
            verdict: [Status::Differs, Status::Failed].into_iter().find(has).unwrap_or_default(),
        }
    }

    pub fn render(&self) -> String {
        let mut lines = vec![format!(
            "Verification {} by bqferry {}, from {:.0} to {:.0}",
            self.run_id, self.version, self.started, self.finished
        )];
        let limits = (self.table_patterns.iter().map(|pattern| format!("--table {pattern}")))
            .chain(self.from.map(|day| format!("--from {day}")))
            .chain(self.to.map(|day| format!("--to {day}")))
            .join(" ");
        lines.extend((!limits.is_empty()).then(|| format!("Limited by {limits}")));
        for (heading, items) in [("Compared", &self.compared), ("Not checked", &self.not_checked)] {
            lines.push(format!("\n{heading}:"));
            lines.extend(items.iter().map(|item| format!("  - {item}")));
        }
        let row = |report: &TableReport| {
            let counts = [
                report.partitions,
                report.partitions_archived,
                report.source_rows,
                report.replica_rows,
                report.files,
            ];
            [report.source.clone(), report.replica.clone(), word(report.status)]
                .into_iter()
                .chain(counts.map(number))
                .chain([report.bytes, report.bytes_billed].map(bytes))
                .collect()
        };
        let header = [
            "SOURCE",
            "REPLICA",
            "STATUS",
            "PARTITIONS",
            "ARCHIVED",
            "SOURCE ROWS",
            "REPLICA ROWS",
            "FILES",
            "SIZE",
            "BILLED",
        ];
        lines.push(format!("\n{}", table(&header, 3, self.tables.iter().map(row))));
        for report in self.tables {
            let details = details(report);
            lines.extend((!details.is_empty()).then(|| format!("\n{}:", report.replica)));
            lines.extend(details.iter().map(|(label, text)| format!("  {label:<11} {text}")));
        }
        lines.push(format!(
            "\nQueries billed {} ({}).",
            bytes(self.bytes_billed),
            dollars(self.query_usd)
        ));
        lines.push(self.conclusion());
        lines.join("\n")
    }

    fn conclusion(&self) -> String {
        let tables = count(self.tables.len() as u64, "table");
        let with = |status| self.tables.iter().filter(|table| table.status == status).count();
        let verdict = match self.verdict {
            Status::Matches if self.deep => {
                format!("PASSED: no difference in {tables}, values included.")
            }
            Status::Matches => {
                format!("PASSED: no difference in {tables}; values were not compared.")
            }
            _ => format!(
                "FAILED: of {tables}, {} matched, {} differed and {} could not be compared.",
                with(Status::Matches),
                with(Status::Differs),
                with(Status::Failed)
            ),
        };
        let archived = (self.partitions_archived > 0).then(|| {
            let partitions = count(self.partitions_archived, "archived partition");
            format!(" Beyond the sources: {partitions}, with {}.", count(self.archived_rows, "row"))
        });
        let orphans = (self.tables_left_glob > 0)
            .then(|| format!(" {} left a glob.", count(self.tables_left_glob, "table")));
        let remedy = (self.verdict != Status::Matches).then(|| {
            "\n`bqferry run` copies what is missing, stale or resized; for wrong values add --force, \
             narrowed with --table, --from and --to.".to_owned()
        });
        [Some(verdict), archived, orphans, remedy].into_iter().flatten().collect()
    }
}

fn details(report: &TableReport) -> Vec<(String, String)> {
    let labelled = |label: &str, text: String| (label.to_owned(), text);
    let mut lines = Vec::from_iter(report.error.clone().map(|error| labelled("error", error)));
    lines.extend(
        report.left_glob.then(|| labelled("kept", "the source table has left its glob".into())),
    );
    lines.extend(report.partition_filter.clone().map(|filter| labelled("filter", filter)));
    lines.extend(report.differences.iter().take(DIFFERENCES_SHOWN).map(difference));
    if let Some(more @ 1..) = report.differences.len().checked_sub(DIFFERENCES_SHOWN) {
        lines.push(labelled("...", format!("and {more} more, which --json lists")));
    }
    let by_reason =
        report.kept.iter().map(|kept| (kept.reason, kept.partition.as_str())).into_group_map();
    for (reason, names) in by_reason.into_iter().sorted() {
        lines.push(labelled("kept", super::plan_text::group(reason, names)));
    }
    lines.extend(report.not_checked.iter().map(|what| labelled("not checked", what.clone())));
    lines
}

fn difference(found: &Difference) -> (String, String) {
    let column = found.column.as_ref().map(|name| format!("column `{name}`"));
    (word(found.kind), found.partition.iter().chain(&column).chain([&found.detail]).join(": "))
}
