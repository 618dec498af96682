//! A plan, for people.

use itertools::Itertools;

use super::output::{ANOTHER_SHARDS, bytes, count, dollars, number};
use crate::replicate::preview::{Cost, PartitionStep, TablePreview, Verdict};

/// BigQuery's quotas for one project and day.
const EXTRACT_JOBS_PER_DAY: u64 = 100_000;
const EXTRACT_BYTES_PER_DAY: u64 = 50 << 40;

/// More partitions than this are shown as a range; `--json` has them all.
const NAMES_SHOWN: usize = 4;

pub fn render(previews: &[TablePreview], total: Cost, max_cost: f64) -> String {
    let mut lines = Vec::new();
    for preview in previews {
        let status = match preview.status {
            _ if preview.left_to_another_shard => ANOTHER_SHARDS,
            Verdict::Replicate => "would be replicated",
            Verdict::Unchanged if preview.left_glob => {
                "the source has left its glob; the replica stays"
            }
            Verdict::Unchanged => "unchanged",
            Verdict::Unknown => "unknown until a query runs",
            Verdict::Failed => "would fail",
        };
        lines.push(format!("{} -> {}: {status}", preview.source, preview.replica));
        lines.extend(
            details(preview).into_iter().map(|(label, text)| format!("  {label:<8} {text}")),
        );
        lines.push(String::new());
    }
    lines.push(format!("Total: {}", cost(total)));
    let share = |used: Option<u64>, quota: u64| match used {
        None => "an unknown share".to_owned(),
        Some(used) if used > quota => format!("{:.1} TIMES ALL", used as f64 / quota as f64),
        Some(used) => format!("{:.2}%", used as f64 / quota as f64 * 100.0),
    };
    lines.extend(has_extracts(total).then(|| {
        format!(
            "Daily quotas: {} of the {} extract jobs, and {} of the {} that they may export.",
            share(total.extract_jobs, EXTRACT_JOBS_PER_DAY),
            number(EXTRACT_JOBS_PER_DAY),
            share(total.extract_bytes, EXTRACT_BYTES_PER_DAY),
            bytes(EXTRACT_BYTES_PER_DAY)
        )
    }));
    if total.query_usd.is_some_and(|usd| usd > max_cost) {
        lines.push(format!(
            "The queries may cost more than --max-cost, {}, at which `run` would stop.",
            dollars(max_cost)
        ));
    }
    let mut closing = "Amounts are upper bounds: sizes are before compression.".to_owned();
    if has_extracts(total) {
        closing += " Extract jobs are free.";
    }
    if total.read_sessions != Some(0) {
        closing += " Reads are priced without their free monthly allowance.";
    }
    lines.push(closing);
    lines.join("\n")
}

/// A plan that only streams says nothing of extracts.
fn has_extracts(cost: Cost) -> bool {
    cost.extract_jobs != Some(0) || cost.read_sessions == Some(0)
}

fn details(preview: &TablePreview) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    let mut add =
        |label, texts: &[String]| lines.extend(texts.iter().map(|text| (label, text.clone())));
    add("error", preview.error.as_slice());
    add("schema", &preview.schema_changes);
    add(
        "filter",
        &preview
            .chooses_partitions
            .iter()
            .map(|term| format!("chooses whole partitions: {term}"))
            .collect_vec(),
    );
    add(
        "filter",
        &preview.filters_rows.iter().map(|term| format!("filters rows: {term}")).collect_vec(),
    );
    match preview.route {
        Some("extract") => add("route", &["free extract jobs".to_owned()]),
        _ => add(
            "route",
            &preview
                .query_reasons
                .iter()
                .map(|reason| format!("a billed query, because {reason}"))
                .collect_vec(),
        ),
    }
    if preview.transfer == Some("stream") {
        add("route", &["a stream through the Storage Read API, with no bucket".to_owned()]);
    }
    add("copy", &groups(&preview.copy));
    add("skip", &groups(&preview.skip));
    add("drop", &groups(&preview.drop));
    add("rewrite", &groups(&preview.rewrite));
    add("unknown", &preview.unknown.iter().map(|&what| what.to_owned()).collect_vec());
    add("cost", preview.route.map(|_| cost(preview.cost)).as_slice());
    lines
}

/// One line for each reason.
fn groups(steps: &[PartitionStep]) -> Vec<String> {
    let by_reason =
        steps.iter().map(|step| (step.reason, step.partition.as_str())).into_group_map();
    by_reason.into_iter().sorted().map(|(reason, names)| group(reason, names)).collect()
}

pub fn group(reason: &str, mut names: Vec<&str>) -> String {
    names.sort_unstable();
    let shown = match names.as_slice() {
        [""] => return format!("the whole table ({reason})"),
        [first, .., last] if names.len() > NAMES_SHOWN => format!("{first} ... {last}"),
        all => all.join(", "),
    };
    format!("{} ({reason}): {shown}", count(names.len() as u64, "partition"))
}

fn cost(cost: Cost) -> String {
    let unknown = |what: &str| format!("unknown {what}");
    let priced = |amount: Option<u64>, usd: Option<f64>| match amount.zip(usd) {
        Some((amount, usd)) => format!("{} ({})", bytes(amount), dollars(usd)),
        None => unknown("bytes"),
    };
    let counted = |amount: Option<u64>, what: &str| {
        amount.map_or_else(|| unknown(&format!("{what}s")), |amount| count(amount, what))
    };
    let extracts = has_extracts(cost).then(|| counted(cost.extract_jobs, "extract job"));
    let reads = (cost.read_sessions != Some(0)).then(|| {
        let sessions = counted(cost.read_sessions, "read session");
        format!("{sessions} reading {}", priced(cost.read_bytes, cost.read_usd))
    });
    format!(
        "{}; egress {}; {} scanning {}",
        extracts.into_iter().chain(reads).join("; "),
        priced(cost.bytes_to_copy, cost.egress_usd),
        cost.query_jobs.map_or_else(|| "queries".to_owned(), |jobs| count(jobs, "query job")),
        priced(cost.query_bytes, cost.query_usd)
    )
}
