//! What `Catalog` and `Replica` promise, whichever catalog is behind them.

use bqferry::catalog::HivePartition;
use bqferry::replica::hive::HiveReplica;
use bqferry::replica::{FinishedSlice, Outcome, Publication, Replica, Target};
use bqferry::table::key::{Key, Rule};
use bqferry::table::mapping::Format;
use bqferry::table::schema::Kind;
use bqferry::table::state::{Definition, Provenance, StoredSchema};
use bqferry::table::value::SliceKey;

use super::site::{Site, column, wait};

on_both_catalogs!(
    a_table_comes_back_as_it_was_written,
    the_second_to_create_something_changes_nothing,
    more_partitions_than_any_call_takes_are_added_altered_and_dropped,
    an_older_copy_or_plan_never_replaces_a_newer,
);

fn a_table_comes_back_as_it_was_written(site: &Site) {
    let Site { catalog, name, .. } = site;
    assert!(!wait(catalog.has_database(&name.database)).unwrap());
    assert_eq!(wait(catalog.table(name)).unwrap(), None);
    site.create();
    wait(catalog.ensure_database(&name.database)).unwrap();
    let (mut table, written) = (site.table(), site.definition());
    assert_eq!(
        (&table.table_type, &table.owner, &table.keys, &table.storage),
        (&written.table_type, &written.owner, &written.keys, &written.storage)
    );

    table.storage.columns = vec![column("s", "struct<a:bigint>"), column("id", "bigint")];
    wait(catalog.alter_table(name, &table)).unwrap();
    assert_eq!(site.table().storage, table.storage);
    assert_eq!(site.partitions(), []);

    wait(catalog.drop_table(name)).unwrap();
    assert_eq!(wait(catalog.table(name)).unwrap(), None);
}

fn the_second_to_create_something_changes_nothing(site: &Site) {
    let Site { catalog, name, .. } = site;
    site.create();
    let mut rival = site.definition();
    rival.owner = Some("rival".into());
    let error = wait(catalog.create_table(name, &rival)).unwrap_err().to_string();
    assert!(error.contains("already exists"), "{error}");
    assert_eq!(site.table().owner.unwrap(), "someone");

    let first = site.partition("a", "first");
    wait(catalog.add_partitions(name, std::slice::from_ref(&first))).unwrap();
    let error = wait(catalog.add_partitions(name, &[site.partition("a", "second")])).unwrap_err();
    assert!(error.to_string().contains("already exists"), "{error}");
    assert_eq!(site.partitions()[0].storage, first.storage);
}

fn more_partitions_than_any_call_takes_are_added_altered_and_dropped(site: &Site) {
    let Site { catalog, name, .. } = site;
    site.create();
    let numbered = |count: usize, folder: &str| -> Vec<_> {
        (0..count).map(|n| site.partition(&format!("{n:04}"), folder)).collect()
    };
    let places = |partitions: &[HivePartition]| -> Vec<_> {
        partitions.iter().map(|p| (p.key.clone(), p.storage.location.clone())).collect()
    };
    let (mut all, moved) = (numbered(site.either(301, 1001), "old"), numbered(101, "new"));
    wait(catalog.add_partitions(name, &all)).unwrap();
    wait(catalog.alter_partitions(name, &moved)).unwrap();
    all.splice(..101, moved);
    assert_eq!(places(&site.partitions()), places(&all));

    let mut dropped: Vec<_> = all.drain(..26).map(|partition| partition.key).collect();
    dropped.push(SliceKey::single(Some("never there".into())));
    wait(catalog.drop_partitions(name, &["k"], &dropped)).unwrap();
    assert_eq!(wait(catalog.partitions(name, &["k"], &dropped)).unwrap(), []);
    assert_eq!(wait(catalog.partition_keys(name)).unwrap().len(), all.len());
}

fn an_older_copy_or_plan_never_replaces_a_newer(site: &Site) {
    let replica = HiveReplica::new(site.catalog.clone(), site.name.clone());
    let root = format!("s3://{}/t", site.world.id);
    // Gives the folders that are unused, or `None` for a conflict.
    let publish = |seen_schema, schema_id: &str, read_ms: u64| {
        let run_id = format!("run{read_ms}");
        let slice = FinishedSlice::new(
            SliceKey::single(Some("a".into())),
            format!("{root}/{run_id}-1/k=a").parse().unwrap(),
            Provenance { run_id, read_ms, ..Provenance::default() },
            Vec::new(),
        );
        let (target, slices) = (&target(&root, schema_id), &[slice]);
        let publication =
            Publication { target, seen_schema, slices, updates: &[], drops: &[], settle: None };
        match wait(replica.publish(publication)) {
            Outcome::Committed { unused, .. } => {
                Some(unused.into_iter().map(|s| s.location).collect())
            }
            Outcome::Conflict => None,
            other => panic!("{other:?}"),
        }
    };
    let folder = |read_ms: u64| format!("{root}/run{read_ms}-1/k=a");
    assert_eq!(publish(None, "one", 2), Some(vec![]));
    assert_eq!(publish(Some("one"), "one", 1), Some(vec![folder(1)]));
    assert_eq!(publish(Some("one"), "two", 3), Some(vec![folder(2)]));
    assert_eq!(publish(Some("one"), "one", 4), None);
    let live = wait(replica.live_slices()).unwrap();
    assert_eq!(live.into_iter().map(|slice| slice.location).collect::<Vec<_>>(), [folder(3)]);
}

fn target(root: &str, schema_id: &str) -> Target {
    let schema = StoredSchema {
        columns: Vec::new(),
        description: None,
        source_fields: Vec::new(),
        source_partitioning: None,
        epoch: 0,
        max_lengths: Default::default(),
    };
    Target {
        uuid: "uuid".into(),
        source: "p.src.t".into(),
        location: root.parse().unwrap(),
        definition: Definition {
            format: Format::Parquet,
            keys: vec![Key::new("k".into(), Rule::Column { column: "k".into() }, Kind::String)],
            schema,
            withdrawn: Vec::new(),
            history: Default::default(),
            properties: Default::default(),
        },
        schema_id: schema_id.into(),
        run_id: "run".into(),
        recreate: false,
    }
}
