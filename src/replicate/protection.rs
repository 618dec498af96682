//! Row policies and masking make an export succeed with less than the truth, and a privileged
//! export carries tagged columns out in the clear. Neither happens unless an entry asks for it.

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use crate::bigquery::wire::Job;
use crate::config::Replication;
use crate::google::GoogleError;
use crate::plan::blueprint::{Blueprint, Source};
use crate::plan::reshape::Reading;
use crate::run::Run;
use crate::table::name::TableRef;
use crate::table::schema;

const REMEDY: &str =
    "say `protected-data: as-visible` in its entry to copy what these credentials see";
const CONCURRENT_TABLES: usize = 16;

/// Refuses row policies, unless `job` accepts them. True if the source may have some.
pub async fn check(run: &Run, job: &Replication, source: &Source) -> Result<bool> {
    let tables = source.tables().iter().filter(|table| !table.kind.is_view());
    let checks: Vec<_> = tables.map(|table| check_table(run, job, &table.name)).collect();
    let found: Vec<bool> =
        stream::iter(checks).buffer_unordered(CONCURRENT_TABLES).try_collect().await?;
    Ok(found.contains(&true))
}

/// The same for one table, which is no view.
pub async fn check_table(run: &Run, job: &Replication, table: &TableRef) -> Result<bool> {
    if job.options.protected_as_visible {
        Ok(unless_hidden(run.bigquery.has_row_policies(table).await)?.unwrap_or(true))
    } else {
        refuse_row_policies(run, table).await.map(|()| false)
    }
}

/// A reader may not be allowed to list policies. Each job then tells: see [`check_job`].
async fn refuse_row_policies(run: &Run, table: &TableRef) -> Result<()> {
    if unless_hidden(run.bigquery.has_row_policies(table).await)? == Some(true) {
        bail!("{table} has row access policies, so the replica could silently lack rows; {REMEDY}");
    }
    Ok(())
}

/// A view's schema shows no tags, and nothing says which columns it draws on.
pub async fn check_under_views(run: &Run, plan: &Blueprint) -> Result<()> {
    let own = plan.source.tables();
    if plan.job.options.protected_as_visible || !own.iter().any(|table| table.kind.is_view()) {
        return Ok(());
    }
    // The run's own query, because a view may not be readable without its filter.
    let query = match plan.narrowing() {
        Some((key, terms)) => plan.count_sql(key, &terms, &Reading::default()),
        None => plan.census_sql(&Reading::default(), 0),
    };
    let bases = run.bigquery.dry_run(&query, &plan.source.table.location).await?.tables;
    for name in bases.iter().filter(|name| own.iter().all(|table| table.name != **name)) {
        // The tables under an authorized view are their owner's business.
        let Some(base) = unless_hidden(run.bigquery.table(name).await)? else { continue };
        if let Some((path, _)) =
            schema::walk(&base.fields).into_iter().find(|(_, field)| field.protected)
        {
            bail!(
                "the view reads {name}, whose column `{path}` has a policy tag or a data policy; {REMEDY}"
            );
        }
        if !base.kind.is_view() {
            refuse_row_policies(run, &base.name).await?;
        }
    }
    Ok(())
}

/// Refuses what a finished job read through a policy that the metadata did not show.
pub fn check_job(job: &Replication, finished: &Job) -> Result<()> {
    ensure!(
        job.options.protected_as_visible || !finished.met_protection(),
        "BigQuery hid rows or masked values while it read {}, so nothing that it read is published; {REMEDY}",
        job.source
    );
    Ok(())
}

fn unless_hidden<T>(result: Result<T, GoogleError>) -> Result<Option<T>, GoogleError> {
    match result {
        Err(error) if error.is_denied() || error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
