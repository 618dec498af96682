//! A replica whose `format` is unset: a Hive table, unless it turns out to be Iceberg's already.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use async_trait::async_trait;

use super::hive::{HiveReplica, IsIceberg};
use super::iceberg::IcebergReplica;
use super::{Declaration, Expiry, HeldFile, Outcome, Publication, Replica};
use crate::config::TableOptions;
use crate::table::column::Column;
use crate::table::location::Location;
use crate::table::name::ReplicaName;
use crate::table::state::{Definition, LiveSlice, ReplicaState};
use crate::table::value::SliceKey;

/// [`Replica::state`] finds out which, and so comes first.
pub struct Either {
    hive: HiveReplica,
    iceberg: IcebergReplica,
    is_iceberg: AtomicBool,
    may_change: bool,
}

impl Either {
    pub fn new(hive: HiveReplica, iceberg: IcebergReplica, options: &TableOptions) -> Self {
        Self {
            hive,
            iceberg,
            is_iceberg: options.iceberg.into(),
            may_change: options.format.is_none(),
        }
    }

    fn own(&self) -> &dyn Replica {
        if self.is_iceberg.load(Ordering::Relaxed) { &self.iceberg } else { &self.hive }
    }
}

#[async_trait]
impl Replica for Either {
    async fn state(&self) -> Result<Option<ReplicaState>> {
        match self.own().state().await {
            Err(error) if self.may_change && error.is::<IsIceberg>() => {
                self.is_iceberg.store(true, Ordering::Relaxed);
                self.iceberg.state().await
            }
            state => state,
        }
    }

    async fn slices(&self, keys: &[SliceKey]) -> Result<Vec<LiveSlice>> {
        self.own().slices(keys).await
    }

    async fn publish(&self, publication: Publication<'_>) -> Outcome {
        self.own().publish(publication).await
    }

    async fn live_slices(&self) -> Result<Vec<LiveSlice>> {
        self.own().live_slices().await
    }

    async fn remove(&self) -> Result<()> {
        self.own().remove().await
    }

    /// A table of either kind can own a location.
    async fn neighbour(&self, name: &ReplicaName) -> Result<Option<ReplicaState>> {
        match self.hive.neighbour(name).await? {
            None => self.iceberg.neighbour(name).await,
            found => Ok(found),
        }
    }

    async fn declaration(&self, definition: &Definition) -> Result<Option<Declaration>> {
        self.own().declaration(definition).await
    }

    async fn get_declared_columns(&self) -> Result<Vec<Column>> {
        self.own().get_declared_columns().await
    }

    async fn files(&self) -> Result<Option<HashMap<SliceKey, Vec<HeldFile>>>> {
        self.own().files().await
    }

    async fn needed_paths(&self) -> Result<Vec<String>> {
        self.own().needed_paths().await
    }

    async fn expire(&self, expiry: &Expiry) -> Result<Vec<Location>> {
        self.own().expire(expiry).await
    }

    fn chooses_location(&self) -> bool {
        self.own().chooses_location()
    }
}
