//! A replica that is an external Hive table. The truth about it is in its parameters.

mod inherited;
pub(crate) mod layout;
mod publish;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::{Declaration, Outcome, Publication, Replica};
use crate::catalog::{Catalog, CatalogError, CatalogResult, HiveTable};
use crate::retry::retry;
use crate::table::column::Column;
use crate::table::name::ReplicaName;
use crate::table::state::{Definition, LiveSlice, ReplicaState};
use crate::table::value::SliceKey;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} is an Iceberg table, and `format` asks for a Hive table, so it is left alone; write `format: iceberg`, \
     give the replica another name and location, or drop that table and run once with --start-over"
)]
pub struct IsIceberg(ReplicaName);

pub struct HiveReplica {
    catalog: Arc<dyn Catalog>,
    name: ReplicaName,
    /// Shrinks when the catalog does not answer in time.
    partitions_per_call: AtomicUsize,
    /// What a killed rebuild may have left has been looked for.
    has_tidied: AtomicBool,
}

impl HiveReplica {
    pub fn new(catalog: Arc<dyn Catalog>, name: ReplicaName) -> Self {
        Self {
            catalog,
            name,
            partitions_per_call: AtomicUsize::new(publish::PARTITIONS_PER_CALL),
            has_tidied: AtomicBool::new(false),
        }
    }

    async fn keys_of(&self, table: &HiveTable) -> CatalogResult<Vec<SliceKey>> {
        if table.keys.is_empty() {
            Ok(vec![SliceKey::default()])
        } else {
            self.catalog.partition_keys(&self.name).await
        }
    }

    async fn slices_of(
        &self,
        table: &HiveTable,
        keys: &[SliceKey],
    ) -> CatalogResult<Vec<LiveSlice>> {
        if table.keys.is_empty() {
            return Ok(vec![layout::live_slice(
                SliceKey::default(),
                &table.storage,
                &table.parameters,
            )]);
        }
        let mut slices = Vec::new();
        // In parts, because each partition comes with a copy of every column.
        for part in keys.chunks(self.per_call(table)) {
            let partitions = self.catalog.partitions(&self.name, &key_names(table), part).await?;
            slices.extend(
                partitions
                    .into_iter()
                    .map(|p| layout::live_slice(p.key, &p.storage, &p.parameters)),
            );
        }
        Ok(slices)
    }
}

fn key_names(table: &HiveTable) -> Vec<&str> {
    table.keys.iter().map(|key| key.name.as_str()).collect()
}

#[async_trait]
impl Replica for HiveReplica {
    async fn state(&self) -> Result<Option<ReplicaState>> {
        let Some(table) = self.catalog.table(&self.name).await? else { return Ok(None) };
        let mut state = layout::state(&self.name, &table)?;
        state.slices = self.keys_of(&table).await?;
        if let Some(inheritance) = state.inheritance.as_mut().filter(|_| !table.keys.is_empty()) {
            let mut schemas = std::collections::BTreeSet::new();
            for part in state.slices.chunks(self.per_call(&table)) {
                let partitions =
                    self.catalog.partitions(&self.name, &key_names(&table), part).await?;
                schemas.extend(
                    partitions
                        .into_iter()
                        .filter_map(|mut p| p.storage.serde_parameters.remove(layout::AVRO_SCHEMA)),
                );
            }
            inheritance.partition_schemas = schemas.into_iter().collect();
        }
        Ok(Some(state))
    }

    async fn slices(&self, keys: &[SliceKey]) -> Result<Vec<LiveSlice>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let Some(table) = self.catalog.table(&self.name).await? else { return Ok(Vec::new()) };
        Ok(self.slices_of(&table, keys).await?)
    }

    async fn publish(&self, publication: Publication<'_>) -> Outcome {
        self.publish_until_known(publication).await
    }

    async fn live_slices(&self) -> Result<Vec<LiveSlice>> {
        let Some(table) = self.catalog.table(&self.name).await? else { return Ok(Vec::new()) };
        let keys = self.keys_of(&table).await?;
        let slices = self.slices_of(&table, &keys).await?;
        // What is missing from this list may get deleted, so a short one is not an answer.
        anyhow::ensure!(
            slices.len() == keys.len(),
            "the partitions of {} changed while they were read; run again",
            self.name
        );
        Ok(slices)
    }

    async fn remove(&self) -> Result<()> {
        // It reads first, because a drop whose reply was lost may have gone through.
        let drop_if_there = || async {
            match self.catalog.table(&self.name).await? {
                Some(_) => self.catalog.drop_table(&self.name).await,
                None => Ok(()),
            }
        };
        Ok(retry(drop_if_there, |error| matches!(error, CatalogError::Unknown(_))).await?)
    }

    async fn declaration(&self, definition: &Definition) -> Result<Option<Declaration>> {
        Ok(self
            .catalog
            .table(&self.name)
            .await?
            .map(|table| layout::declaration(&table, definition)))
    }

    async fn get_declared_columns(&self) -> Result<Vec<Column>> {
        let table = self.catalog.table(&self.name).await?;
        layout::get_declared_columns(
            &table.with_context(|| format!("{} has been dropped", self.name))?,
        )
    }

    async fn neighbour(&self, name: &ReplicaName) -> Result<Option<ReplicaState>> {
        let table = self.catalog.table(name).await?;
        Ok(table.and_then(|table| layout::state(name, &table).ok()))
    }
}
