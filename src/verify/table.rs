//! Gathers both sides' facts about one table, and has each partition judged.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Readers;
use super::compare::{self, Holding};
use super::expected::{ARCHIVED, Expectation, Expectations};
use super::{Difference, Kept, Kind, TableReport, schema};
use crate::config::{ColumnChoice, Replication, Strategy};
use crate::files::statistics::is_bookkeeping;
use crate::files::{Leaves, expected_leaves};
use crate::plan::blueprint::{Blueprint, Route};
use crate::plan::exclusions::is_declared;
use crate::plan::reshape::Reading;
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::replica::Replica;
use crate::replicate::describe::{Described, Study, describe};
use crate::replicate::integrity::find_damaged;
use crate::replicate::queries::Queries;
use crate::replicate::survey::Surveyor;
use crate::replicate::values::{
    Checksums, FileIndex, Found, Tally, find_files, inspect, source_tallies,
};
use crate::run::Run;
use crate::table::key::Key;
use crate::table::location::Location;
use crate::table::name::hive_column_name;
use crate::table::state::{LiveSlice, ReplicaState};
use crate::table::value::SliceKey;

pub async fn verify_table(
    run: &Run,
    job: &Replication,
    deep: bool,
    readers: &Readers,
    report: &mut TableReport,
) -> Result<()> {
    let replica = run.replica(job);
    let described = run.unless_stopped(describe(run, job, replica.as_ref(), false)).await?;
    let study = match described {
        Described::Ready(study) => study,
        Described::LeftGlob(state) => {
            return verify_orphan(run, job, replica.as_ref(), &state, report).await;
        }
        _ => {
            report.differences.push(Difference::new(Kind::Extra, "the source no longer exists"));
            return Ok(());
        }
    };
    let declared = run.unless_stopped(replica.declaration(&study.blueprint.definition)).await?;
    let Some(declared) = declared.filter(|_| study.state.is_some()) else {
        report.differences.push(Difference::new(Kind::Missing, "the replica does not exist"));
        return Ok(());
    };
    report.differences = schema::differences(&study, &declared);

    let plan = &study.blueprint;
    let fields = plan.staged_fields();
    let comparison = Comparison {
        run,
        plan,
        readers,
        leaves: expected_leaves(&fields, plan.mapping.format),
        file_index: run.unless_stopped(FileIndex::read(replica.as_ref())).await?,
        checksums: deep.then(|| Arc::new(Checksums::new(&fields))),
    };
    let queries = Queries::new(run, job, &plan.source.table.location, None);
    let outcome = comparison.partitions(&study, replica.as_ref(), &queries, report).await;
    queries.clean().await;
    report.bytes_billed = queries.bytes_billed();
    outcome
}

/// A replica whose table has left its glob has no source, so only its files are checked.
async fn verify_orphan(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    state: &ReplicaState,
    report: &mut TableReport,
) -> Result<()> {
    let live = run.unless_stopped(replica.slices(&state.slices)).await?;
    report.left_glob = true;
    report.partitions_archived = live.len() as u64;
    report.archived_rows =
        live.iter().filter_map(|slice| Some(slice.provenance.as_ref()?.rows)).sum();
    if job.options.strategy == Some(Strategy::PropagateDeletes) {
        let detail =
            "the source has left its glob; `bqferry run --allow-data-loss` drops the replica";
        report.differences.push(Difference::new(Kind::Extra, detail));
    }
    let data = run.ledger(job, &state.uuid, Some(state)).await.data;
    let damaged = run.unless_stopped(find_damaged(run, job, replica, &data, &live)).await?;
    report.differences.extend(damaged.iter().sorted().map(|key| {
        Difference::new(Kind::Files, "a file is missing or resized")
            .in_partition(&key.name(&state.keys))
    }));
    Ok(())
}

struct Comparison<'a> {
    run: &'a Run,
    plan: &'a Blueprint,
    readers: &'a Readers,
    leaves: Leaves,
    file_index: FileIndex,
    checksums: Option<Arc<Checksums>>,
}

impl Comparison<'_> {
    async fn partitions(
        &self,
        study: &Study,
        replica: &dyn Replica,
        queries: &Queries<'_>,
        report: &mut TableReport,
    ) -> Result<()> {
        let (run, plan) = (self.run, self.plan);
        let records = study.ledger(run).await.records;
        let surveyed = Surveyor::survey(run, study, &records, Some(queries)).await?;
        let survey = &surveyed.survey;
        let mut live = run.unless_stopped(study.live_slices(replica, survey)).await?;
        let expectations =
            Expectations::new(plan, survey, jiff::Timestamp::now().as_millisecond().try_into()?);
        let expected: HashMap<_, _> =
            live.iter().map(|slice| (slice.key.clone(), expectations.get(slice))).collect();
        let is_kept = |key: &SliceKey| matches!(expected.get(key), Some(Expectation::Kept(_)));
        let slices = survey.slices.iter().filter(|slice| !is_kept(&slice.key)).collect_vec();
        let selected: HashSet<_> = slices.iter().map(|slice| &slice.key).collect();
        live.retain(|live| expected[&live.key] != Expectation::Unselected);
        live.sort_by(|a, b| a.key.cmp(&b.key));
        let held = study.state.as_ref().map_or(0, |state| state.slices.len());
        report.not_checked = self.not_checked(&slices, held.saturating_sub(live.len()));

        let tallies = self.source_tallies(&slices, &surveyed.reading, queries).await?;
        let read = async |at: usize| {
            let _turn = self.readers.partitions.acquire().await?;
            // Boxed, since thousands wait for their turn.
            Box::pin(self.holding(&live[at], selected.contains(&live[at].key))).await
        };
        let readings = (0..live.len()).map(read);
        let holdings = stream::iter(readings).buffered(run.config.concurrency.copies);
        let holdings: Vec<_> = run.unless_stopped(holdings.try_collect()).await?;
        let by_key: HashMap<_, _> =
            live.iter().zip(&holdings).map(|pair| (&pair.0.key, pair)).collect();

        let no_rows = Tally::default();
        for slice in slices {
            let wanted = tallies.get(&slice.key).unwrap_or(&no_rows);
            let found = match by_key.get(&slice.key) {
                // Rows are back at the source, and the row filter passes none.
                Some((live, held)) if wanted.rows == 0 && expectations.keeps_archive(live) => {
                    self.surplus(live, held, Some(ARCHIVED), report);
                    continue;
                }
                // The row filter keeps nothing of it.
                None if wanted.rows == 0 => continue,
                None => vec![Difference::new(
                    Kind::Missing,
                    format!("{} at the source", rows(wanted.rows)),
                )],
                Some((live, held)) => {
                    report.replica_rows += held.tally.rows;
                    report.files += held.names.len() as u64;
                    report.bytes += held.bytes;
                    let fingerprint =
                        (!self.is_buffered(slice)).then_some(slice.fingerprint.as_str());
                    // Where values are compared, they decide.
                    let is_drop_ambiguous = self.checksums.is_none()
                        && plan.source.shards.is_none()
                        && plan.has_ambiguous_drop
                        && live.retention.is_unrecorded();
                    let mut found =
                        Vec::from_iter(compare::freshness(live, fingerprint, is_drop_ambiguous));
                    found.extend(compare::files(
                        held,
                        live.provenance.as_ref(),
                        plan.mapping.format,
                    ));
                    found.extend(compare::contents(
                        wanted,
                        "at the source",
                        held,
                        self.checksums.as_deref(),
                    ));
                    found
                }
            };
            report.partitions += 1;
            report.source_rows += wanted.rows;
            self.record(&slice.key, found, report);
        }
        for (live, held) in
            live.iter().zip(&holdings).filter(|(live, _)| !selected.contains(&live.key))
        {
            let reason = if let Expectation::Kept(reason) = expected[&live.key] {
                Some(reason)
            } else {
                None
            };
            self.surplus(live, held, reason, report);
        }
        report.columns_compared = self.checksums.as_ref().map_or(0, |all| all.leaf_count() as u64);
        Ok(())
    }

    /// A kept partition may be the only copy, so it is held against what was published.
    fn surplus(
        &self,
        live: &LiveSlice,
        held: &Holding,
        kept: Option<&'static str>,
        report: &mut TableReport,
    ) {
        let Some(reason) = kept else {
            let detail = format!("{} that the source does not have", rows(held.tally.rows));
            return self.record(&live.key, vec![Difference::new(Kind::Extra, detail)], report);
        };
        let mut found = compare::files(held, live.provenance.as_ref(), self.plan.mapping.format);
        if let Some(published) = &live.provenance {
            let wanted = Tally { rows: published.rows, sums: Vec::new() };
            found.extend(compare::contents(&wanted, "when it was published", held, None));
        }
        self.record(&live.key, found, report);
        let partition = live.key.name(&self.plan.selection.keys);
        report.partitions_archived += 1;
        report.archived_rows += held.tally.rows;
        report.kept.push(Kept { partition, reason, rows: held.tally.rows });
    }

    fn record(&self, key: &SliceKey, found: Vec<Difference>, report: &mut TableReport) {
        let name = key.name(&self.plan.selection.keys);
        report.differences.extend(found.into_iter().map(|found| found.in_partition(&name)));
    }

    /// Whether the slice is a whole table whose metadata leaves out streamed rows.
    fn is_buffered(&self, slice: &Slice) -> bool {
        let plan = self.plan;
        let is_whole = plan.selection.keys.is_empty() || plan.source.shards.is_some();
        plan.route == Route::Metadata
            && is_whole
            && slice
                .table
                .is_some_and(|index| plan.source.tables()[index].buffered_since_ms.is_some())
    }

    fn not_checked(&self, slices: &[&Slice], unselected: usize) -> Vec<String> {
        let options = &self.plan.job.options;
        let mut notes = Vec::new();
        if unselected > 0 {
            notes.push(format!(
                "{unselected} of the replica's partitions, which the filter, the limit, --from or --to leave out"
            ));
        }
        match &options.columns {
            ColumnChoice::All => {}
            ColumnChoice::Only(names) => {
                notes.push(format!("columns other than {}", names.join(", ")))
            }
            ColumnChoice::Except(names) => {
                notes.push(format!("excluded columns: {}", names.join(", ")))
            }
        }
        if options.protected_as_visible {
            notes.push("rows and values that policies hide from these credentials".to_owned());
        }
        if slices.iter().any(|slice| self.is_buffered(slice)) {
            notes.push("fingerprints, where the source has a streaming buffer".to_owned());
        }
        notes
    }

    /// Scans the source only if the survey's counts will not do.
    async fn source_tallies(
        &self,
        slices: &[&Slice],
        reading: &Reading,
        queries: &Queries<'_>,
    ) -> Result<HashMap<SliceKey, Tally>> {
        let plan = self.plan;
        let needs_count = plan.route == Route::Metadata && plan.selection.has(Role::FiltersRows)
            || slices.iter().any(|slice| self.is_buffered(slice));
        if slices.is_empty() || self.checksums.is_none() && !needs_count {
            let counted =
                |slice: &&Slice| (slice.key.clone(), Tally { rows: slice.rows, sums: Vec::new() });
            return Ok(slices.iter().map(counted).collect());
        }
        source_tallies(plan, slices, reading, self.checksums.as_deref(), queries).await
    }

    /// Whether a file's leaf at `path` is neither declared, nor a key's, nor an export's own.
    fn is_unexpected_column(&self, path: &str) -> bool {
        let (plan, name) = (self.plan, path.replace("[]", ""));
        let mut key_columns =
            plan.selection.keys.iter().filter(|key| key.is_its_column()).filter_map(Key::column);
        !(self.leaves.contains_key(path)
            || is_bookkeeping(path)
            || is_declared(&plan.definition.schema.columns, &name)
            // Other engines write an Iceberg table's key columns into the files.
            || plan.selection.keys.iter().any(|key| key.name == name)
            || key_columns.any(|column| hive_column_name(column) == name))
    }

    /// Values are read only for a partition that the source has.
    async fn holding(&self, live: &LiveSlice, has_source: bool) -> Result<Holding> {
        let mut held = Holding::default();
        let Ok(folder) = live.location.parse::<Location>() else {
            held.damage.push(Difference::new(
                Kind::Files,
                "its location is in no store that bqferry reads",
            ));
            return Ok(held);
        };
        let named = self.file_index.get(&live.key);
        let Found { files, wrong } = find_files(self.run, &self.plan.job, &folder, named).await?;
        held.damage.extend(wrong.into_iter().map(|detail| Difference::new(Kind::Files, detail)));
        held.is_named = named.is_some();
        held.names = files.iter().map(|(name, ..)| name.clone()).collect();
        held.bytes = files.iter().map(|(.., object)| object.size).sum();
        let inspections = files.into_iter().map(|(_, store, object)| {
            let checksums = self.checksums.clone().filter(|_| has_source);
            async move {
                let _turn = self.readers.turn(self.leaves.len()).await?;
                inspect(store, object, self.plan.mapping.format, checksums, &self.run.stop).await
            }
        });
        let mut inspections =
            stream::iter(inspections.collect_vec()).buffered(self.run.config.concurrency.copies);
        for name in &held.names {
            let file = match inspections.try_next().await?.expect("there is one for each name") {
                Ok(file) => file,
                Err(damage) => {
                    held.damage.push(Difference::new(
                        Kind::Files,
                        format!("{name} cannot be read: {damage:#}"),
                    ));
                    continue;
                }
            };
            held.tally.add(&file.tally);
            // A file may be older than a column, so only the columns that it has are judged.
            for (path, stored) in &file.leaves {
                if self.is_unexpected_column(path) {
                    let detail = format!("{name} holds it, and it is not replicated");
                    held.leaks.push(
                        Difference::new(Kind::Schema, detail).in_column(&path.replace("[]", "")),
                    );
                }
                if let Some(wanted) = self.leaves.get(path).filter(|wanted| *wanted != stored) {
                    let detail = format!("{name} stores it as {stored}, not {wanted}");
                    held.damage.push(
                        Difference::new(Kind::Schema, detail).in_column(&path.replace("[]", "")),
                    );
                }
            }
        }
        Ok(held)
    }
}

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
