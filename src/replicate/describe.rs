//! Gathers both sides' facts about one table. It writes nothing and scans no data.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Context, Result, ensure};
use futures::future::OptionFuture;

use super::marker::{UpToDateMarker, hash_inputs};
use super::recovery::rebuild_schema;
use super::source::{Found, describe_no_shards, find_source, is_gone, select_shards};
use super::{Replan, integrity, protection};
use crate::catalog::HALF_ALTERED;
use crate::config::{Replication, ReplicationMode};
use crate::plan::blueprint::{Blueprint, Existing, Source, basis};
use crate::plan::reshape::key_types_sql;
use crate::plan::selection::Selection;
use crate::plan::shard::Share;
use crate::plan::steps::{Conditions, Survey};
use crate::plan::{keys, takeover};
use crate::replica::Replica;
use crate::replica::ledger::Ledger;
use crate::replica::ownership::Claim;
use crate::run::Run;
use crate::table::state::{LiveSlice, ReplicaState, StoredSchema};
use crate::table::value::SliceKey;

impl Run {
    /// The records of the table `uuid`, with the folder that holds its files.
    pub async fn ledger(
        &self,
        job: &Replication,
        uuid: &str,
        state: Option<&ReplicaState>,
    ) -> Ledger {
        let ledger = Ledger::new(self.store(job, &job.location).await, &job.location, uuid);
        match state.and_then(ReplicaState::chosen_location) {
            Some(chosen) => ledger.with_data_in(self.store(job, chosen).await, chosen),
            None => ledger,
        }
    }
}

pub enum Described {
    /// Nothing has changed since a run last finished.
    Settled {
        state: ReplicaState,
        archived_count: u64,
    },
    /// The source is no more, and was found by a glob.
    LeftGlob(ReplicaState),
    /// The source is no more, and PROPAGATE_DELETES wants the replica to follow.
    Gone(ReplicaState),
    /// The work cannot be divided, and another process does it.
    AnotherShards,
    Ready(Box<Study>),
}

pub struct Study {
    pub blueprint: Blueprint,
    pub share: Share,
    pub state: Option<ReplicaState>,
    pub claim: Claim,
    /// See [`basis`].
    pub basis: Option<String>,
    /// The days of the shards that were not selected.
    pub other_shards: Vec<SliceKey>,
    /// [`protection::check`] is left until there is work, to keep a quiet night to three requests.
    pub protection_is_unchecked: bool,
    /// `_bqferry/` lacks the table's schema, so it was rebuilt from the catalog.
    pub is_schema_lost: bool,
}

impl Study {
    /// What the run changes about the table as a whole, for people.
    pub fn list_schema_changes(&self) -> Vec<String> {
        let plan = &self.blueprint;
        let whole = match self.state {
            None => Some("the table is created"),
            Some(_) if !plan.recreates => None,
            Some(_) if plan.job.options.iceberg => Some(
                "everything in the table is replaced in one commit, once its new files are verified",
            ),
            Some(_) => {
                Some("the table is dropped and created again, once its new files are verified")
            }
        };
        let relocation = plan.previous_location.as_ref().map(|old| {
            format!(
                "the location changes from {old} to {}. Housekeeping deletes the files in {old} once \
                 they are unused; partitions outside the selection stay there",
                plan.job.location
            )
        });
        let renames = plan
            .possible_renames
            .iter()
            .filter(|(old, _)| !plan.definition.withdrawn.contains(old));
        let renames = renames.map(|(old, new)| {
            format!("column `{old}` may have been renamed to `{new}`; partitions that are not copied again keep the old name")
        });
        let columns = plan.changes.iter().map(ToString::to_string);
        whole
            .map(str::to_owned)
            .into_iter()
            .chain(relocation)
            .chain(columns)
            .chain(renames)
            .collect()
    }

    /// Lists the replica's location to find the damaged among `live`.
    pub async fn read_conditions(
        &self,
        run: &Run,
        replica: &dyn Replica,
        ledger: &Ledger,
        live: &[LiveSlice],
    ) -> Result<Conditions> {
        let (plan, options) = (&self.blueprint, &run.options);
        let kept = if plan.recreates { &[] } else { live };
        Ok(Conditions {
            run_id: run.id.clone(),
            now_ms: jiff::Timestamp::now().as_millisecond().try_into()?,
            force: options.force,
            archive_missing: options.archive_missing,
            allow_data_loss: options.allow_data_loss,
            damaged: integrity::find_damaged(run, &plan.job, replica, &ledger.data, kept).await?,
        })
    }

    /// Whether the table must be created or altered, whatever happens to its data.
    pub fn is_redefined(&self) -> bool {
        let (plan, definition) = (&self.blueprint, &self.blueprint.definition);
        self.state.as_ref().is_none_or(|state| {
            plan.recreates
                || state.properties.contains_key(HALF_ALTERED)
                || state.schema_id != definition.schema.id()
                || (&state.location, &state.source)
                    != (&plan.job.location, &plan.job.source.to_string())
                || definition
                    .properties
                    .iter()
                    .any(|(key, value)| state.properties.get(key) != Some(value))
        })
    }

    pub async fn ledger(&self, run: &Run) -> Ledger {
        let job = &self.blueprint.job;
        run.ledger(job, &self.claim.owner.uuid, self.state.as_ref()).await
    }

    /// What the replica holds of the slices that `survey` is about.
    pub async fn live_slices(
        &self,
        replica: &dyn Replica,
        survey: &Survey,
    ) -> Result<Vec<LiveSlice>> {
        let Some(state) = &self.state else { return Ok(Vec::new()) };
        if self.blueprint.concerns_every_slice() {
            return replica.slices(&state.slices).await;
        }
        let held: HashSet<_> = state.slices.iter().collect();
        let selected = survey.slices.iter().map(|slice| &slice.key).chain(&survey.vanished);
        let selected = selected.chain(survey.filtered_out.iter().map(|(key, _)| key));
        replica
            .slices(
                &selected
                    .filter(|key| held.contains(key) && self.share.holds(key))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
            .await
    }
}

/// With `trust_mark`, a table that is marked as settled is looked at no further.
pub async fn describe(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    trust_mark: bool,
) -> Result<Described> {
    // The replica comes first, or what another run has just published could pass for gone from the
    // source. A look at both at once can still tell that nothing has changed, which keeps
    // BigQuery's request quota from lying idle while the metastore answers.
    let is_about_all = job.options.partition_filter.is_none() && !run.options.window.is_set();
    let may_be_settled = trust_mark
        && is_about_all
        && run.options.shard.is_alone()
        && job.source.shard_prefix().is_none();
    let early = OptionFuture::from(may_be_settled.then(|| find_source(run, job)));
    let (state, early) = tokio::join!(replica.state(), early);
    let state = state?;
    let second_look = state.as_ref().filter(|_| early.is_some()).cloned();
    let source = match early {
        Some(source) => source,
        None => find_source(run, job).await,
    };
    let mut outlined = outline(run, job, replica, trust_mark, state, source).await?;
    if let Some(state) = second_look.filter(|_| outlined.is_continue()) {
        outlined = outline(run, job, replica, trust_mark, Some(state), find_source(run, job).await)
            .await?;
    }
    match outlined {
        Break(described) => Ok(described),
        Continue(outline) => study(run, replica, outline).await,
    }
}

/// A table that may need work, as far as it is known without the replica's records.
struct Outline {
    job: Replication,
    state: Option<ReplicaState>,
    source: Source,
    selection: Selection,
    /// The schema of a table that Circus Train made.
    adopted: Option<StoredSchema>,
    basis: Option<String>,
    other_shards: Vec<SliceKey>,
    protection_is_unchecked: bool,
}

/// Breaks if there is no more to learn: the table is settled, or its source is gone.
async fn outline(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    trust_mark: bool,
    mut state: Option<ReplicaState>,
    source: Result<Option<Found>>,
) -> Result<ControlFlow<Described, Outline>> {
    let start_over = run.options.start_over;
    let kept = state.as_ref().filter(|state| !start_over || state.iceberg.is_some());
    let job = &takeover::with_inherited_defaults(job, kept);
    if let Some(state) = state.as_ref().filter(|_| !start_over) {
        ensure!(
            state.source == job.source.to_string(),
            "{} is a replica of {}; give this one another name and location, or run once with \
             --start-over to replace everything in it",
            job.replica,
            state.source
        );
    }
    ensure!(
        state.is_some() || job.options.mode != ReplicationMode::MetadataUpdate,
        "METADATA_UPDATE changes an existing replica, and {} does not exist; run once with `replication-mode: FULL`",
        job.replica
    );
    let Found { table, shard_names, protection } = match (source, &state) {
        (Err(error), Some(state))
            if state.source == job.source.to_string() && is_gone(run, job, &error).await? =>
        {
            return Ok(Break(
                match (run.options.shard.leads(&job.replica), job.options.has_left_glob) {
                    (false, _) => Described::AnotherShards,
                    (true, false) => Described::Gone(state.clone()),
                    (true, true) => Described::LeftGlob(state.clone()),
                },
            ));
        }
        (Ok(None), state) => {
            describe_no_shards(run, job, state.as_ref().filter(|_| !start_over)).await?
        }
        (Ok(Some(found)), _) => found,
        (Err(error), _) => return Err(error),
    };

    let mut adopted = None;
    if let Some(ReplicaState { inheritance: Some(inheritance), keys, .. }) = state.as_mut() {
        match takeover::adopt(job, inheritance, &table) {
            Ok((own_keys, schema)) => (*keys, adopted) = (own_keys, Some(schema)),
            Err(error) if !start_over => return Err(error),
            Err(_) => {}
        }
    }
    let existing_keys = state.as_ref().filter(|_| !start_over).map(|state| state.keys.as_slice());
    let mut keys = keys::requested(job, &table, existing_keys)?;
    if let Some(query) = key_types_sql(&keys, &table) {
        let found = run
            .bigquery
            .dry_run(&query, &table.location)
            .await
            .context("`partition-by` cannot be used")?;
        keys = keys::with_kinds(keys, found.fields)?;
    }
    let mut keys = keys::declared(keys, job, existing_keys);
    if job.options.iceberg {
        keys = keys::for_iceberg(keys, job, &table)?;
    }
    let selection = Selection::new(job, &table, keys, run.options.window)?;
    takeover::refuse_unclear_filter(job, &selection)?;
    let (shards, other_shards) = match shard_names {
        Some(names) => select_shards(run, job, &table, &selection, names)
            .await
            .map(|(taken, left)| (Some(taken), left))?,
        None => (None, Vec::new()),
    };
    let mut source = Source { table, shards, has_row_policies: false };
    let protection_is_unchecked = protection.is_none()
        && !job.options.protected_as_visible
        && basis(job, &source, &selection).is_none();
    source.has_row_policies = match protection {
        Some(checked) => checked?,
        None => !protection_is_unchecked && protection::check(run, job, &source).await?,
    };

    let basis = basis(job, &source, &selection);
    if let Some((state, basis)) =
        state.as_ref().zip(basis.as_ref()).filter(|_| trust_mark && !start_over)
        && let Some(marker) = state.settled.as_deref().and_then(UpToDateMarker::parse)
        && marker.input_hash == hash_inputs(basis, job, &source, &state.slices)
        && integrity::is_intact(run, job, replica, state, &marker).await?
    {
        let (mut state, mut archived_count) = (state.clone(), marker.archived_count);
        state.slices.retain(|key| run.options.shard.owns(&job.replica, key));
        if archived_count > 0 && !run.options.shard.is_alone() {
            let own = replica.slices(&state.slices).await?;
            archived_count =
                own.iter().filter(|slice| slice.retention.is_archived_or_kept()).count() as u64;
        }
        return Ok(Break(Described::Settled { state, archived_count }));
    }
    Ok(Continue(Outline {
        job: job.clone(),
        state,
        source,
        selection,
        adopted,
        basis,
        other_shards,
        protection_is_unchecked,
    }))
}

async fn study(run: &Run, replica: &dyn Replica, outline: Outline) -> Result<Described> {
    let Outline {
        job,
        state,
        source,
        selection,
        adopted,
        basis,
        other_shards,
        protection_is_unchecked,
    } = outline;
    let start_over = run.options.start_over;
    let (claim, schema) = tokio::join!(
        async {
            Claim::assess(
                &job,
                run.store(&job, &job.location).await,
                replica,
                state.as_ref(),
                start_over,
            )
            .await
        },
        async {
            let Some(state) = state.as_ref().filter(|_| !start_over) else { return Ok(None) };
            if adopted.is_some() {
                return Ok(adopted);
            }
            read_stored_schema(run, &job, state).await
        }
    );
    if claim.is_err() && state.is_none() && replica.state().await?.is_some() {
        return Err(Replan("another run has just created the table".into()).into());
    }
    let mut schema = schema?;
    let lost = state.as_ref().filter(|_| !start_over && schema.is_none());
    if let Some(state) = lost {
        schema = Some(rebuild_schema(replica, state, (&job, &source, &selection)).await?);
    }
    let is_schema_lost = lost.is_some();
    let existing = state.as_ref().map(|state| Existing { state, schema: schema.as_ref() });
    let blueprint = Blueprint::new(job, source, selection, existing, start_over)?;
    let Some(share) = run.options.shard.share_of(&blueprint) else {
        return Ok(Described::AnotherShards);
    };
    protection::check_under_views(run, &blueprint).await?;
    Ok(Described::Ready(Box::new(Study {
        blueprint,
        share,
        state,
        claim: claim?,
        basis,
        other_shards,
        protection_is_unchecked,
        is_schema_lost,
    })))
}

pub(super) async fn read_stored_schema(
    run: &Run,
    job: &Replication,
    state: &ReplicaState,
) -> Result<Option<StoredSchema>> {
    let store = run.store(job, &state.location).await;
    Ledger::new(store, &state.location, &state.uuid).find_schema(&state.schema_id).await
}
