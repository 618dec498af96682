//! A panic in one table's task. The workflows run in this process, over a catalog that panics.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bqferry::catalog::{Catalog, CatalogResult, Connected, HivePartition, HiveTable, TableLock};
use bqferry::config::{self, Inputs};
use bqferry::replicate::{Observer, TableReport, preview::preview, replicate};
use bqferry::run::Run;
use bqferry::table::name::ReplicaName;
use bqferry::table::value::SliceKey;
use bqferry::{housekeep, verify};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use crate::spine::helpers::{assert_has, config, text, world_with};

/// Panics when the table `bad` is read, and delegates everything else.
struct PanickingCatalog(Arc<dyn Catalog>);

#[async_trait]
impl Catalog for PanickingCatalog {
    async fn table(&self, name: &ReplicaName) -> CatalogResult<Option<HiveTable>> {
        assert!(name.table != "bad", "injected panic");
        self.0.table(name).await
    }

    async fn has_database(&self, name: &str) -> CatalogResult<bool> {
        self.0.has_database(name).await
    }

    async fn ensure_database(&self, name: &str) -> CatalogResult<()> {
        self.0.ensure_database(name).await
    }

    async fn create_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        self.0.create_table(name, table).await
    }

    async fn alter_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()> {
        self.0.alter_table(name, table).await
    }

    async fn drop_table(&self, name: &ReplicaName) -> CatalogResult<()> {
        self.0.drop_table(name).await
    }

    async fn partition_keys(&self, name: &ReplicaName) -> CatalogResult<Vec<SliceKey>> {
        self.0.partition_keys(name).await
    }

    async fn partitions(
        &self,
        name: &ReplicaName,
        columns: &[&str],
        keys: &[SliceKey],
    ) -> CatalogResult<Vec<HivePartition>> {
        self.0.partitions(name, columns, keys).await
    }

    async fn add_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        self.0.add_partitions(name, partitions).await
    }

    async fn alter_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()> {
        self.0.alter_partitions(name, partitions).await
    }

    async fn drop_partitions(
        &self,
        name: &ReplicaName,
        columns: &[&str],
        keys: &[SliceKey],
    ) -> CatalogResult<()> {
        self.0.drop_partitions(name, columns, keys).await
    }

    async fn lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
        self.0.lock(name).await
    }
}

struct NullObserver;

impl Observer for NullObserver {
    fn planned(&self, _: &str, _: u64) {}

    fn published(&self, _: &TableReport) {}

    fn finished(&self, _: &TableReport) {}
}

/// Has the binary's stack size, and outlives the test because AWS clients share their connections.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().enable_all().thread_stack_size(16 << 20).build().unwrap()
});

#[test]
fn panic_fails_only_its_table_in_every_workflow() {
    let world = world_with(&["bad", "good"]);
    let path = config(&world, &["bad", "good"], json!({}));
    world.run(&path).succeeds();
    world.sql("INSERT good VALUES (3)");
    let inputs = Inputs {
        files: vec![("config.yml".into(), std::fs::read(path).unwrap())],
        overrides: Vec::new(),
        profiles: Vec::new(),
        environment: Default::default(),
        now: jiff::Timestamp::now(),
    };
    let reports = RUNTIME.block_on(async {
        let mut run = Run::new(config::load(&inputs).unwrap().config, Default::default()).unwrap();
        let catalog = PanickingCatalog(run.catalog.hive().unwrap().clone());
        run.catalog = Connected::Thrift(Arc::new(catalog));
        let run = Arc::new(run);
        let list_tables = async || run.tables().await.unwrap();
        let options = housekeep::Options { dry_run: false, thorough: true };
        json!({
            "plan": preview(&run, list_tables().await).await,
            "run": replicate(&run, &list_tables().await, Arc::new(NullObserver), None).await,
            "verify": verify::verify(&run, list_tables().await, false).await,
            "housekeep": housekeep::housekeep(&run, futures::stream::iter(list_tables().await), options).await,
        })
    });
    for (workflow, tables) in reports.as_object().unwrap() {
        assert_eq!(tables[0]["replica"], format!("{}.bad", world.id), "{workflow}");
        assert_has(text(&tables[0]["error"]), &["panicked (injected panic)"]);
        assert_eq!(tables[1]["error"], json!(null), "{workflow}");
    }
    assert_eq!(reports["run"][1]["rows"], 3);
}
