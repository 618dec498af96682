//! Which table a location belongs to. Two tables in one location would delete each other's files.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Replica;
use super::ledger::{Documents, ROOT};
use crate::config::Replication;
use crate::store::Store;
use crate::table::location::Location;
use crate::table::name::ReplicaName;
use crate::table::state::{FORMAT_VERSION, ReplicaState};

pub const OWNER: &str = "owner.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub format: u32,
    pub uuid: String,
    pub table: ReplicaName,
    /// The table has been in the catalog, so if it is not there now, someone dropped or renamed it.
    pub registered: bool,
}

pub async fn recorded_owner(store: Arc<dyn Store>, location: &Location) -> Result<Option<Owner>> {
    Documents { store, folder: location.join(ROOT) }.read(OWNER).await
}

/// A location's owner as it is recorded, and as this run wants it.
#[derive(Clone)]
pub struct Claim {
    folder: Documents,
    recorded: Option<Owner>,
    pub owner: Owner,
}

impl Claim {
    /// Decides whether `job` may use its location. Writes nothing.
    pub async fn assess(
        job: &Replication,
        store: Arc<dyn Store>,
        replica: &dyn Replica,
        state: Option<&ReplicaState>,
        start_over: bool,
    ) -> Result<Self> {
        let folder = Documents { store, folder: job.location.join(ROOT) };
        let recorded: Option<Owner> = folder.read(OWNER).await?;
        let mut rival_lives = false;
        if let Some(rival) = recorded.as_ref().filter(|owner| owner.table != job.replica) {
            let found = replica.neighbour(&rival.table).await?;
            rival_lives = found.is_some_and(|state| {
                state.uuid == rival.uuid && state.location.relative(&job.location) == Some("")
            });
        }
        let uuid = decide(
            job,
            recorded.as_ref(),
            rival_lives,
            state.map(|state| state.uuid.as_str()),
            start_over,
        )?;
        let uuid = uuid.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let owner = Owner {
            format: FORMAT_VERSION,
            uuid,
            table: job.replica.clone(),
            registered: state.is_some(),
        };
        Ok(Self { folder, recorded, owner })
    }

    /// Whether the location's records are this table's.
    pub fn is_established(&self) -> bool {
        self.recorded.as_ref().is_some_and(|recorded| recorded.uuid == self.owner.uuid)
    }

    /// Records the claim. False if another process claimed the location first.
    pub async fn stake(&mut self) -> Result<bool> {
        if self.recorded.is_some() {
            return self.record().await.map(|()| true);
        }
        self.folder.write_if_absent(OWNER, &self.owner).await?;
        self.recorded = self.folder.read(OWNER).await?;
        Ok(self.is_established())
    }

    pub async fn set_registered(&mut self, registered: bool) -> Result<()> {
        self.owner.registered = registered;
        self.record().await
    }

    async fn record(&mut self) -> Result<()> {
        if self.recorded.as_ref() != Some(&self.owner) {
            self.folder.write(OWNER, &self.owner).await?;
            self.recorded = Some(self.owner.clone());
        }
        Ok(())
    }
}

/// The UUID to go on with, or `None` for a new one. A new one leaves the old owner's files alone.
fn decide(
    job: &Replication,
    recorded: Option<&Owner>,
    rival_lives: bool,
    table_uuid: Option<&str>,
    start_over: bool,
) -> Result<Option<String>> {
    let (location, own) = (&job.location, table_uuid.map(str::to_owned));
    let Some(Owner { format, uuid, table, registered }) = recorded else { return Ok(own) };
    ensure!(
        *format <= FORMAT_VERSION,
        "{location} was written by a newer bqferry; upgrade this one"
    );
    ensure!(
        !rival_lives,
        "{location} belongs to the table {table}; give this table its own `table-location`"
    );
    let is_unborn = own.is_none() && *table == job.replica && !registered;
    if is_unborn || table_uuid == Some(uuid) {
        return Ok(Some(uuid.clone()));
    }
    if !start_over {
        let fate =
            if *registered { "has since been dropped or renamed" } else { "was never finished" };
        bail!(
            "{location} belongs to a table {table} that {fate}, and its files may still be in use; choose \
             another `table-location`, or run once with --start-over, which starts again there and leaves those files"
        );
    }
    Ok(own)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::TableOptions;
    use crate::table::name::TableRef;

    #[test]
    fn a_location_has_one_owner() {
        let name = |table| ReplicaName::new("lake", table).unwrap();
        let job = Replication {
            source: TableRef::new("p", "d", "t"),
            replica: name("t"),
            location: "s3://b/t".parse().unwrap(),
            options: TableOptions::default(),
        };
        let cases = [
            // (case, owner's name, registered, it lives, our table's UUID, --start-over, outcome)
            ("ours", "t", true, false, Some("u"), false, "u"),
            ("killed before it was created", "t", false, false, None, false, "u"),
            ("dropped", "t", true, false, None, false, "refused"),
            ("dropped, starting over", "t", true, false, None, true, "new"),
            ("renamed, and the file follows", "old", true, false, Some("u"), false, "u"),
            ("copied with its parameters", "old", true, true, Some("u"), false, "refused"),
            ("another's, starting over", "other", true, true, None, true, "refused"),
        ];
        for (case, table, registered, lives, uuid, start_over, expected) in cases {
            let owner =
                Owner { format: FORMAT_VERSION, uuid: "u".into(), table: name(table), registered };
            let outcome = decide(&job, Some(&owner), lives, uuid, start_over);
            assert_eq!(
                outcome.map_or("refused".into(), |uuid| uuid.unwrap_or("new".into())),
                expected,
                "{case}"
            );
        }
    }
}
