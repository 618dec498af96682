//! Glue has no locks, so a publisher holds a lease: a parameter of the table, which is set,
//! renewed and removed under the table's `VersionId`.
//!
//! A table that does not exist has no lease. Whoever creates it while wanting one holds it from
//! the start; for anyone else `confirm` then fails, and they begin again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_glue::types::Table;
use backon::BackoffBuilder;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::error::{GlueError, Kind};
use super::{Glue, convert};
use crate::catalog::thrift::holder;
use crate::catalog::{CatalogError, CatalogResult, TableLock};
use crate::retry::backoff;
use crate::table::name::ReplicaName;

/// Most publications are over before the first.
const RENEWAL: Duration = Duration::from_secs(4);

/// A lease that a waiter has seen unchanged for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(20);

const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1800);

/// The holder that this process is, for each table that it has locked.
#[derive(Default)]
pub struct Holders(Mutex<HashMap<ReplicaName, String>>);

impl Holders {
    /// The lease that a new table is to be created with.
    pub fn first_lease(&self, name: &ReplicaName) -> Option<String> {
        self.0.lock().expect("not poisoned").get(name).map(|holder| fresh_value(holder))
    }
}

/// Each differs from the last, which is how a waiter sees that the holder lives.
fn fresh_value(holder: &str) -> String {
    format!("{holder}/{:x}", fastrand::u64(..))
}

fn holder_of(value: &str) -> &str {
    value.rsplit_once('/').map_or(value, |(holder, _)| holder)
}

/// Without a version, `UpdateTable` is unconditional, and two processes could both take the lease.
fn require_version(name: &ReplicaName, table: &Table) -> Result<String, GlueError> {
    table.version_id.clone().ok_or_else(|| {
        GlueError::refused(format!(
            "Glue returned {name} without a `VersionId`, so its lease cannot be taken safely; \
             use a catalog that versions its tables"
        ))
    })
}

struct Lease {
    glue: Glue,
    name: ReplicaName,
    holder: String,
    /// No waiter saw the latest value before this.
    renewed: Mutex<Instant>,
}

struct Held {
    lease: Arc<Lease>,
    renewals: AbortOnDropHandle<()>,
}

pub async fn acquire(glue: &Glue, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
    let mut lease = Lease {
        glue: glue.clone(),
        name: name.clone(),
        holder: holder::describe_request(),
        renewed: Mutex::new(Instant::now()),
    };
    lease.take().await?;
    glue.holders.0.lock().expect("not poisoned").insert(name.clone(), lease.holder.clone());
    // A renewal must not queue behind the very calls that make it necessary.
    lease.glue.connection = glue.connection.with_own_queue();
    let lease = Arc::new(lease);
    let renewing = lease.clone();
    let renewals = tokio::spawn(async move {
        loop {
            sleep(RENEWAL).await;
            let _ = renewing.keep(Duration::ZERO).await;
        }
    });
    Ok(Box::new(Held { lease, renewals: AbortOnDropHandle::new(renewals) }))
}

impl Lease {
    async fn take(&self) -> Result<(), GlueError> {
        let (name, started, mut waits) = (&self.name, Instant::now(), backoff().build());
        // The other's value, and when we first saw it; no two clocks are compared.
        let mut watched = (String::new(), started);
        while started.elapsed() < LONGEST_WAIT {
            // Silence is measured up to the question, so that a slow answer condemns nobody.
            let asked = Instant::now();
            let Some(table) = self.glue.definition(name).await? else { return Ok(()) };
            if self.is_on(&table) {
                // The reply to our own write was lost.
                return Ok(());
            }
            let is_free = convert::lease(&table).is_none_or(|value| {
                if watched.0 != value {
                    watched = (value.to_owned(), Instant::now());
                }
                let is_dead = holder::has_ended(holder_of(value))
                    || asked.duration_since(watched.1) > SILENCE;
                if is_dead {
                    tracing::info!("{name}: taking over the lease that a dead process left");
                }
                is_dead
            });
            let poll = (started.elapsed() / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
            let mut wait = poll.mul_f64(0.5 + fastrand::f64());
            if is_free {
                match self.renew(table).await {
                    Err(error) if error.kind == Kind::Raced => {}
                    Err(error) if error.kind != Kind::Final => wait = waits.next().ok_or(error)?,
                    done => return done,
                }
            }
            sleep(wait).await;
        }
        Err(GlueError::refused(format!(
            "other bqferry processes have held the lease on {name} for half an hour; \
             stop them, or run again later"
        )))
    }

    fn is_on(&self, table: &Table) -> bool {
        convert::lease(table).is_some_and(|value| holder_of(value) == self.holder)
    }

    async fn renew(&self, table: Table) -> Result<(), GlueError> {
        let sent = Instant::now();
        self.write(table, Some(fresh_value(&self.holder))).await?;
        *self.renewed.lock().expect("not poisoned") = sent;
        Ok(())
    }

    async fn write(&self, table: Table, value: Option<String>) -> Result<(), GlueError> {
        let version = Some(require_version(&self.name, &table)?);
        let input = convert::with_lease(convert::unchanged(table), value);
        self.glue.replace(&self.name, version, input).await
    }

    /// Whether the lease is still ours. It is renewed if it is as old as `age`.
    async fn keep(&self, age: Duration) -> Result<bool, GlueError> {
        self.while_ours(|table| async {
            let is_due = self.renewed.lock().expect("not poisoned").elapsed() >= age;
            if is_due { self.renew(table).await } else { Ok(()) }
        })
        .await
    }

    /// Tries `change` on the latest definition until it succeeds. False if the lease is not ours.
    async fn while_ours<F: Future<Output = Result<(), GlueError>>>(
        &self,
        change: impl Fn(Table) -> F,
    ) -> Result<bool, GlueError> {
        let mut waits = backoff().build();
        while let Some(table) = self.glue.definition(&self.name).await?.filter(|t| self.is_on(t)) {
            match change(table).await {
                Err(error) if error.kind != Kind::Final => sleep(waits.next().ok_or(error)?).await,
                done => return done.map(|()| true),
            }
        }
        Ok(false)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut holders = self.lease.glue.holders.0.lock().expect("not poisoned");
        if holders.get(&self.lease.name) == Some(&self.lease.holder) {
            holders.remove(&self.lease.name);
        }
    }
}

#[async_trait]
impl TableLock for Held {
    async fn confirm(&self) -> CatalogResult<()> {
        match self.lease.keep(2 * RENEWAL).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(CatalogError::Unknown(format!(
                "another process has created, dropped or taken the lease on {}; run again",
                self.lease.name
            ))),
            Err(error) => Err(CatalogError::Unknown(error.to_string())),
        }
    }

    /// A lease that this fails to remove falls silent, and the next process takes it over.
    async fn release(self: Box<Self>) {
        self.renewals.abort();
        let _ = self.lease.while_ours(|table| self.lease.write(table, None)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lease_is_never_written_without_a_version() {
        let name = ReplicaName::new("lake", "t").unwrap();
        let table = Table::builder().name("t");
        let error = require_version(&name, &table.clone().build().unwrap()).unwrap_err();
        assert_eq!(error.kind, Kind::Final);
        assert_eq!(require_version(&name, &table.version_id("3").build().unwrap()).unwrap(), "3");
    }
}
