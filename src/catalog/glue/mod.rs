//! The AWS Glue Data Catalog. A table's version guards its definition, and a lease its partitions.

mod connection;
mod convert;
mod error;
mod lease;
mod limits;
mod partitions;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_glue::Client;
use aws_sdk_glue::types::{DatabaseInput, Table, TableInput};
use backon::BackoffBuilder;
use futures::future::try_join_all;
use tokio::time::sleep;

use self::connection::Connection;
use self::error::{EXISTS, GlueError, Kind, NOT_FOUND};
use self::lease::Holders;
use self::partitions::write_all;
use super::{Catalog, CatalogError, CatalogResult, HivePartition, HiveTable, TableLock};
use crate::config::GlueSettings;
use crate::retry::backoff;
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

#[derive(Clone)]
pub struct Glue {
    connection: Connection,
    calls: usize,
    holders: Arc<Holders>,
}

impl Glue {
    pub fn new(settings: &GlueSettings, timeout: Duration, calls: usize) -> Self {
        Self {
            connection: Connection::new(settings, timeout, calls),
            calls,
            holders: Arc::default(),
        }
    }

    async fn definition(&self, name: &ReplicaName) -> Result<Option<Table>, GlueError> {
        let reply = self.connection.read(|client| {
            (client.get_table().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .name(&name.table)
                .send()
        });
        Ok(unless(NOT_FOUND, reply.await)?.and_then(|reply| reply.table))
    }

    /// Fails as raced unless `version` is still the latest. It is not repeated even if throttled:
    /// a table that is made again in the meantime counts its versions from the start.
    async fn replace(
        &self,
        name: &ReplicaName,
        version: Option<String>,
        input: TableInput,
    ) -> Result<(), GlueError> {
        let request = |client: &Client| {
            (client.update_table().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_input(input.clone())
                .set_version_id(version.clone())
                // Archived versions count against a quota, and point to files that get deleted.
                .skip_archive(true)
                .send()
        };
        self.connection.send(&request).await.map(drop).map_err(GlueError::raced_if_gone)
    }
}

/// Turns the refusal that has `code` into `None`.
fn unless<T>(code: &str, reply: Result<T, GlueError>) -> Result<Option<T>, GlueError> {
    match reply {
        Err(error) if error.code == code => Ok(None),
        reply => reply.map(Some),
    }
}

#[async_trait]
impl Catalog for Glue {
    async fn has_database(&self, name: &str) -> CatalogResult<bool> {
        let reply = self.connection.read(|client| {
            client.get_database().set_catalog_id(self.connection.catalog_id()).name(name).send()
        });
        Ok(unless(NOT_FOUND, reply.await)?.is_some())
    }

    async fn ensure_database(&self, name: &str) -> CatalogResult<()> {
        if self.has_database(name).await? {
            return Ok(());
        }
        let database = DatabaseInput::builder().name(name).build().expect(convert::COMPLETE);
        let reply = self.connection.read(|client| {
            (client.create_database().set_catalog_id(self.connection.catalog_id()))
                .database_input(database.clone())
                .send()
        });
        Ok(unless(EXISTS, reply.await).map(drop)?)
    }

    async fn list_table_names(&self, database: &str) -> CatalogResult<Vec<String>> {
        let (mut names, mut token) = (Vec::new(), None);
        loop {
            let reply = self.connection.read(|client| {
                (client.get_tables().set_catalog_id(self.connection.catalog_id()))
                    .database_name(database)
                    .set_next_token(token.clone())
                    .send()
            });
            let Some(page) = unless(NOT_FOUND, reply.await)? else { return Ok(names) };
            names.extend(page.table_list().iter().map(|table| table.name.clone()));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    async fn table(&self, name: &ReplicaName) -> CatalogResult<Option<HiveTable>> {
        Ok(self.definition(name).await?.map(convert::from_table))
    }

    async fn create_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        limits::check_table(table)?;
        let input = convert::to_table(&name.table, table, None);
        let input = convert::with_lease(input, self.holders.first_lease(name));
        let reply = self.connection.write(|client| {
            (client.create_table().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_input(input.clone())
                .send()
        });
        Ok(reply.await.map(drop)?)
    }

    async fn alter_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        limits::check_table(table)?;
        let mut waits = backoff().build();
        loop {
            let is_as_read = |old: &Table| {
                table.version.is_none() || convert::from_table(old.clone()).version == table.version
            };
            let Some(old) = self.definition(name).await?.filter(is_as_read) else {
                return Err(CatalogError::Unknown(format!(
                    "something else has changed or dropped {name} since it was read; run again"
                )));
            };
            let input = convert::to_table(&name.table, table, Some(&old));
            let input = convert::with_lease(input, convert::lease(&old).map(Into::into));
            match self.replace(name, old.version_id, input).await {
                // In a race, perhaps only the lease has moved.
                Err(error) if matches!(error.kind, Kind::Raced | Kind::Throttled) => {
                    sleep(waits.next().ok_or(error)?).await
                }
                done => return Ok(done?),
            }
        }
    }

    async fn drop_table(&self, name: &ReplicaName) -> CatalogResult<()> {
        let reply = self.connection.write(|client| {
            (client.delete_table().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .name(&name.table)
                .send()
        });
        Ok(unless(NOT_FOUND, reply.await).map(drop)?)
    }

    async fn partition_keys(&self, name: &ReplicaName) -> CatalogResult<Vec<SliceKey>> {
        Ok(self.list(name).await?)
    }

    async fn partitions(
        &self,
        name: &ReplicaName,
        _keys: &[&str],
        wanted: &[SliceKey],
    ) -> CatalogResult<Vec<HivePartition>> {
        let batches = wanted.chunks(limits::READS_PER_CALL).map(|batch| self.get(name, batch));
        Ok(try_join_all(batches).await?.into_iter().flatten().collect())
    }

    async fn add_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        partitions.iter().try_for_each(limits::check_partition)?;
        write_all(partitions, limits::CREATES_PER_CALL, |batch| self.create(name, batch)).await
    }

    async fn alter_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        partitions.iter().try_for_each(limits::check_partition)?;
        write_all(partitions, limits::UPDATES_PER_CALL, |batch| self.update(name, batch)).await
    }

    async fn drop_partitions(
        &self,
        name: &ReplicaName,
        _keys: &[&str],
        dropped: &[SliceKey],
    ) -> CatalogResult<()> {
        write_all(dropped, limits::DELETES_PER_CALL, |batch| self.delete(name, batch)).await
    }

    async fn lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
        lease::acquire(self, name).await
    }
}
