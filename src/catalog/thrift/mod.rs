//! The Hive metastore, through only those calls that Hive 2.3, 3.1 and 4 all have.

mod alter;
mod connection;
mod convert;
mod dialer;
mod gssapi;
pub(super) mod holder;
mod host_keys;
pub(crate) mod lock;
mod pool;
mod sasl;
mod tls;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hive_metastore as hms;
use pilota::FastStr;
use pilota::thrift::Message;

use self::convert::text;
use self::dialer::Dialer;
use self::pool::Pool;
use super::{
    Catalog, CatalogError, CatalogResult, HivePartition, HiveTable, Parameters, Renames, TableLock,
};
use crate::config::ThriftSettings;
use crate::config::thrift::Locking;
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

/// Each partition comes with all of its columns, so replies are kept small.
const PARTITIONS_PER_READ: usize = 300;

/// Unwraps a call's reply; each of the listed exceptions is a refusal.
macro_rules! accepted {
    ($reply:expr, $kind:ident: $($exception:ident),+) => {
        match $reply {
            hms::$kind::Ok(value) => Ok(value),
            $(hms::$kind::$exception(exception) => {
                Err($crate::catalog::thrift::refusal(&exception.message.unwrap_or_default()))
            })+
        }
    };
}
use accepted;

fn refusal(message: &str) -> CatalogError {
    // The first line is the cause; a Java stack trace may follow.
    let cause = message.lines().next().unwrap_or("no reason given").trim_end_matches('.');
    CatalogError::Refused(format!(
        "the metastore says: {cause}. Its own log has the details; correct that and run again"
    ))
}

#[derive(Clone)]
pub struct Metastore {
    pool: Arc<Pool>,
    locking: Locking,
}

impl Metastore {
    pub fn new(settings: &ThriftSettings, timeout: Duration, calls: usize) -> anyhow::Result<Self> {
        let dialer = Dialer::new(settings, timeout)?;
        let pool = Arc::new(Pool::new(settings.addresses.clone(), dialer, calls));
        Ok(Self { pool, locking: settings.locking })
    }

    /// Repeats a call that is harmless to repeat.
    async fn read<Reply: Message>(
        &self,
        method: &'static str,
        arguments: &(impl Message + Sync),
    ) -> CatalogResult<Reply> {
        self.pool.call_with_retries(method, arguments).await
    }
}

/// Otherwise the server lists every location to count what we have already counted.
fn without_statistics() -> hms::EnvironmentContext {
    let properties = Parameters::from([("DO_NOT_UPDATE_STATS".into(), "true".into())]);
    hms::EnvironmentContext { properties: convert::to_map(&properties) }
}

fn names(keys: &[&str], slices: &[SliceKey]) -> Vec<FastStr> {
    slices.iter().map(|slice| slice.hive_name(keys.iter().copied()).into()).collect()
}

#[async_trait]
impl Catalog for Metastore {
    async fn has_database(&self, name: &str) -> CatalogResult<bool> {
        match self
            .read("get_database", &hms::ThriftHiveMetastoreGetDatabaseArgsSend { name: text(name) })
            .await?
        {
            hms::ThriftHiveMetastoreGetDatabaseResultRecv::O1(_no_such_database) => Ok(false),
            reply => {
                accepted!(reply, ThriftHiveMetastoreGetDatabaseResultRecv: O1, O2).map(|_| true)
            }
        }
    }

    async fn ensure_database(&self, name: &str) -> CatalogResult<()> {
        if self.has_database(name).await? {
            return Ok(());
        }
        let database = hms::Database { name: Some(text(name)), ..Default::default() };
        let reply = self
            .read("create_database", &hms::ThriftHiveMetastoreCreateDatabaseArgsSend { database })
            .await?;
        match accepted!(reply, ThriftHiveMetastoreCreateDatabaseResultRecv: O1, O2, O3) {
            // Losing a race shows as more than one kind of exception.
            Err(error) if !self.has_database(name).await? => Err(error),
            _ => Ok(()),
        }
    }

    async fn list_table_names(&self, database: &str) -> CatalogResult<Vec<String>> {
        // Later releases answer with an exception for a database that does not exist.
        if !self.has_database(database).await? {
            return Ok(Vec::new());
        }
        let arguments = hms::ThriftHiveMetastoreGetAllTablesArgsSend { db_name: text(database) };
        let reply = self.read("get_all_tables", &arguments).await?;
        let names = accepted!(reply, ThriftHiveMetastoreGetAllTablesResultRecv: O1)?;
        Ok(names.iter().map(ToString::to_string).collect())
    }

    async fn table(&self, name: &ReplicaName) -> CatalogResult<Option<HiveTable>> {
        let req = hms::GetTableRequest {
            db_name: text(&name.database),
            tbl_name: text(&name.table),
            capabilities: None,
        };
        match self
            .read("get_table_req", &hms::ThriftHiveMetastoreGetTableReqArgsSend { req })
            .await?
        {
            hms::ThriftHiveMetastoreGetTableReqResultRecv::O2(_no_such_table) => Ok(None),
            reply => accepted!(reply, ThriftHiveMetastoreGetTableReqResultRecv: O1, O2)
                .map(|found| Some(convert::from_table(found.table))),
        }
    }

    async fn create_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        let arguments =
            hms::ThriftHiveMetastoreCreateTableArgsSend { tbl: convert::to_table(name, table) };
        let reply = self.pool.call("create_table", &arguments).await?;
        accepted!(reply, ThriftHiveMetastoreCreateTableResultRecv: O1, O2, O3, O4)
    }

    async fn alter_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        self.alter(name, table).await
    }

    async fn drop_table(&self, name: &ReplicaName) -> CatalogResult<()> {
        let reply = self.pool.call("drop_table", &alter::dropping(name)).await?;
        accepted!(reply, ThriftHiveMetastoreDropTableResultRecv: O1, O3)
    }

    fn renames(&self) -> Option<&dyn Renames> {
        Some(self)
    }

    async fn partition_keys(&self, name: &ReplicaName) -> CatalogResult<Vec<SliceKey>> {
        let arguments = hms::ThriftHiveMetastoreGetPartitionNamesArgsSend {
            db_name: text(&name.database),
            tbl_name: text(&name.table),
            max_parts: -1,
        };
        let reply = self.read("get_partition_names", &arguments).await?;
        let names = accepted!(reply, ThriftHiveMetastoreGetPartitionNamesResultRecv: O2)?;
        Ok(names.iter().map(|name| SliceKey::from_hive_name(name)).collect())
    }

    async fn partitions(
        &self,
        name: &ReplicaName,
        keys: &[&str],
        wanted: &[SliceKey],
    ) -> CatalogResult<Vec<HivePartition>> {
        let mut found = Vec::new();
        for batch in wanted.chunks(PARTITIONS_PER_READ) {
            let arguments = hms::ThriftHiveMetastoreGetPartitionsByNamesArgsSend {
                db_name: text(&name.database),
                tbl_name: text(&name.table),
                names: names(keys, batch),
            };
            let reply = self.read("get_partitions_by_names", &arguments).await?;
            let partitions =
                accepted!(reply, ThriftHiveMetastoreGetPartitionsByNamesResultRecv: O1, O2)?;
            found.extend(partitions.into_iter().map(convert::from_partition));
        }
        Ok(found)
    }

    async fn add_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        let request = hms::AddPartitionsRequest {
            db_name: text(&name.database),
            tbl_name: text(&name.table),
            parts: convert::to_partitions(name, partitions),
            if_not_exists: false,
            need_result: Some(false),
            cat_name: None,
        };
        let arguments = hms::ThriftHiveMetastoreAddPartitionsReqArgsSend { request };
        let reply = self.pool.call("add_partitions_req", &arguments).await?;
        accepted!(reply, ThriftHiveMetastoreAddPartitionsReqResultRecv: O1, O2, O3).map(drop)
    }

    async fn alter_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        let arguments = hms::ThriftHiveMetastoreAlterPartitionsWithEnvironmentContextArgsSend {
            db_name: text(&name.database),
            tbl_name: text(&name.table),
            new_parts: convert::to_partitions(name, partitions),
            environment_context: without_statistics(),
        };
        let reply = self.pool.call("alter_partitions_with_environment_context", &arguments).await?;
        accepted!(reply, ThriftHiveMetastoreAlterPartitionsWithEnvironmentContextResultRecv: O1, O2)
    }

    async fn drop_partitions(
        &self,
        name: &ReplicaName,
        keys: &[&str],
        dropped: &[SliceKey],
    ) -> CatalogResult<()> {
        let req = hms::DropPartitionsRequest {
            db_name: text(&name.database),
            tbl_name: text(&name.table),
            parts: hms::RequestPartsSpec::Names(names(keys, dropped)),
            delete_data: Some(false),
            if_exists: Some(true),
            ignore_protection: None,
            environment_context: None,
            need_result: Some(false),
            cat_name: None,
        };
        let arguments = hms::ThriftHiveMetastoreDropPartitionsReqArgsSend { req };
        let reply = self.pool.call("drop_partitions_req", &arguments).await?;
        accepted!(reply, ThriftHiveMetastoreDropPartitionsReqResultRecv: O1, O2).map(drop)
    }

    async fn lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
        lock::acquire(self, name, &lock::stand_in(name)).await
    }

    async fn iceberg_lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
        lock::acquire(self, name, &name.table).await
    }
}

#[async_trait]
impl Renames for Metastore {
    async fn replace_table(
        &self,
        name: &ReplicaName,
        successor: &ReplicaName,
    ) -> CatalogResult<()> {
        self.replace(name, successor).await
    }
}
