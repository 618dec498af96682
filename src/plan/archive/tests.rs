use itertools::Itertools;

use super::*;
use crate::plan::testing::{blueprint, by_time, job};
use crate::table::period::Unit;
use crate::table::source::SourcePartition;
use crate::table::state::Provenance;

const DAY_MS: u64 = 86_400_000;
/// 2024-02-01.
const NOW_MS: u64 = 19_754 * DAY_MS;
const LIVE: Retention = Retention::Live(Expiry::NEVER);
const UPSERT: Option<Strategy> = Some(Strategy::Upsert);
const PROPAGATE: Option<Strategy> = Some(Strategy::PropagateDeletes);

fn build_plan(strategy: Option<Strategy>, expiration_days: Option<u64>) -> Blueprint {
    let (mut job, mut table) = (job(), by_time("day", Unit::Day));
    job.options.strategy = strategy;
    table.partition_expiration_ms = expiration_days.map(|days| days * DAY_MS);
    blueprint(&job, &table)
}

/// The source partition `id` with ten rows, as it is at `modified_ms`.
fn build_slice(plan: &Blueprint, id: &str, modified_ms: u64) -> Slice {
    let partition = SourcePartition { id: id.into(), rows: 10, bytes: 80, modified_ms };
    plan.partition_slices(&[partition], &[]).unwrap().remove(0)
}

/// A copy of the source partition `id` as it was at time 1.
fn build_live(plan: &Blueprint, id: &str, retention: Retention) -> LiveSlice {
    let Slice { key, fingerprint, rows, .. } = build_slice(plan, id, 1);
    let (run_id, shape) = ("earlier".into(), plan.shape.clone());
    let provenance =
        Provenance { run_id, fingerprint, shape, rows, read_ms: 1, ..Provenance::default() };
    LiveSlice {
        key,
        location: "s3://bucket/t/earlier-1".into(),
        provenance: Some(provenance),
        retention,
    }
}

fn build_conditions() -> Conditions {
    Conditions { run_id: "now".into(), now_ms: NOW_MS, ..Conditions::default() }
}

#[test]
fn only_what_changed_is_copied_newest_first() {
    let plan = build_plan(None, None);
    let slices = [("20240101", 2), ("20240102", 1), ("20240103", 1)];
    let slices = slices.map(|(id, modified_ms)| build_slice(&plan, id, modified_ms)).to_vec();
    let live = ["20240101", "20240102"].map(|id| build_live(&plan, id, LIVE));
    let steps =
        plan.steps(&Survey { slices, ..Survey::default() }, &live, &build_conditions()).unwrap();
    let copies = steps.copies.iter().map(|(slice, why)| (slice.id.as_str(), *why)).collect_vec();
    assert_eq!(copies, [("2024-01-03", Why::New), ("2024-01-01", Why::Changed)]);
    assert!(steps.retention_updates.is_empty() && steps.comparisons.is_empty());
}

#[test]
fn a_missing_partition_is_decided_by_evidence_and_strategy() {
    let (archive, drop) = (Decision::Skip(Retention::Archived), Decision::Drop(Why::Vanished));
    let expired = Retention::Live(Expiry { first_ms: NOW_MS, last_ms: NOW_MS });
    let cases = [
        // (partition, recorded, expiration in days, strategy, expected)
        ("20240101", LIVE, None, None, Decision::Ambiguous),
        ("20240101", Retention::Unrecorded, None, None, Decision::Ambiguous),
        ("20240101", LIVE, Some(30), None, archive),
        ("20240102", LIVE, Some(30), None, Decision::Ambiguous),
        ("19590101", LIVE, Some(30), None, Decision::Ambiguous),
        ("20240101", expired, None, None, archive),
        ("20240101", Retention::Archived, None, None, archive),
        ("20240101", LIVE, None, UPSERT, archive),
        ("__NULL__", LIVE, None, None, drop),
        ("__NULL__", LIVE, None, UPSERT, drop),
        ("20240101", Retention::Archived, Some(30), PROPAGATE, drop),
    ];
    for (id, retention, expiration_days, strategy, expected) in cases {
        let (plan, survey, conditions) =
            (build_plan(strategy, expiration_days), Survey::default(), build_conditions());
        let rules = ArchiveRules::new(&plan, &survey, &HashMap::new(), &conditions);
        let decision = rules.decide_missing(&build_live(&plan, id, retention));
        assert_eq!(decision, expected, "{id} {retention} {expiration_days:?} {strategy:?}");
    }
}

#[test]
fn a_changed_partition_is_compared_if_it_may_be_an_archive() {
    let cases = [
        // (recorded, strategy, an older partition is unchanged, expected)
        (LIVE, UPSERT, false, None),
        (Retention::Kept, UPSERT, false, None),
        (Retention::Archived, None, true, Some(Overlap::All)),
        (Retention::Archived, PROPAGATE, false, None),
        (Retention::Unrecorded, None, false, Some(Overlap::Half)),
        (Retention::Unrecorded, None, true, None),
        (Retention::Unrecorded, UPSERT, true, Some(Overlap::Half)),
    ];
    for (retention, strategy, has_older, expected) in cases {
        let plan = build_plan(strategy, None);
        let older = has_older.then(|| build_slice(&plan, "20240101", 1));
        let slices = older.into_iter().chain([build_slice(&plan, "20240102", 2)]).collect();
        let live = [build_live(&plan, "20240101", LIVE), build_live(&plan, "20240102", retention)];
        let steps = plan
            .steps(&Survey { slices, ..Survey::default() }, &live, &build_conditions())
            .unwrap();
        let overlap = steps.comparisons.get(&live[1].key).map(|(_, overlap)| *overlap);
        assert_eq!(
            (steps.copies.len(), overlap),
            (1, expected),
            "{retention} {strategy:?} {has_older}"
        );
    }
}

#[test]
fn a_month_that_lost_its_first_days_is_archived_only_on_evidence() {
    let (archive, copy) = (Decision::Skip(Retention::PartlyArchived), Decision::Copy(Why::Changed));
    let grown = Decision::Conflict(Conflict::Grown, Retention::PartlyArchived);
    let cases = [
        // (expiration in days, strategy, the source's last day, when it was written, expected)
        (None, None, "20", 1, copy),
        (Some(22), None, "20", 1, archive),
        (None, UPSERT, "20", 1, archive),
        (Some(22), None, "21", 1, grown),
        (Some(22), None, "20", 2, grown),
        (Some(22), PROPAGATE, "21", 2, copy),
    ];
    for (expiration_days, strategy, last_day, modified_ms, expected) in cases {
        let plan = build_plan(strategy, expiration_days);
        let mut live = build_live(&plan, "20240101", LIVE);
        live.provenance.as_mut().unwrap().feeds = Some("2024-01-01/2024-01-20".into());
        let feeds = Some(format!("2024-01-10/2024-01-{last_day}"));
        let slice = Slice { feeds, rows: 5, ..build_slice(&plan, "20240101", 2) };
        let source_periods = [(jiff::civil::date(2024, 1, 10).into(), modified_ms)].into();
        let (survey, conditions) =
            (Survey { source_periods, ..Survey::default() }, build_conditions());
        let rules = ArchiveRules::new(&plan, &survey, &HashMap::new(), &conditions);
        let decision = rules.decide_changed(&slice, &live, Why::Changed);
        assert_eq!(decision, expected, "{expiration_days:?} {strategy:?} {last_day} {modified_ms}");
    }
}

#[test]
fn a_copy_replaces_a_partition_only_with_enough_of_its_rows() {
    let nested = |allow_data_loss| Overlap::Nested { allow_data_loss };
    let reappeared = Some(Decision::Conflict(Conflict::Reappeared, Retention::Archived));
    let cases = [
        // (required overlap, the copy's rows, how many of the replica's ten are among them, expected)
        (Overlap::All, 11, 10, None),
        (Overlap::All, 11, 9, reappeared),
        (Overlap::Half, 10, 5, None),
        (Overlap::Half, 10, 4, reappeared),
        (nested(false), 11, 10, None),
        (nested(true), 4, 4, Some(Decision::Skip(Retention::PartlyArchived))),
        (nested(false), 5, 4, Some(Decision::Conflict(Conflict::Grown, Retention::PartlyArchived))),
        (nested(true), 5, 4, None),
    ];
    for (overlap, copy_rows, common_rows, expected) in cases {
        assert_eq!(
            overlap.find_rejection(10, copy_rows, common_rows),
            expected,
            "{overlap:?} {copy_rows} {common_rows}"
        );
    }
}

#[test]
fn an_unselected_older_partition_does_not_prove_that_a_later_one_is_no_archive() {
    let plan = build_plan(None, None);
    let survey = Survey {
        slices: vec![build_slice(&plan, "20240105", 2)],
        unselected: vec![build_slice(&plan, "20240102", 2).key],
        ..Survey::default()
    };
    let live = [build_live(&plan, "20240105", Retention::Unrecorded)];
    let steps = plan.steps(&survey, &live, &build_conditions()).unwrap();
    assert!(steps.comparisons.contains_key(&live[0].key));
}

#[test]
fn purging_a_possibly_renamed_column_outside_the_selection_needs_consent() {
    let mut plan = build_plan(None, None);
    plan.definition.withdrawn = vec!["price".into()];
    plan.possible_renames = vec![("price".into(), "cost".into())];
    let live = [build_live(&plan, "20240101", Retention::Archived)];
    let error = plan.steps(&Survey::default(), &live, &build_conditions()).unwrap_err().to_string();
    assert!(error.contains("day=2024-01-01") && error.contains("--allow-data-loss"), "{error}");
    let conditions = Conditions { allow_data_loss: true, ..build_conditions() };
    assert!(plan.steps(&Survey::default(), &live, &conditions).is_ok());
}
