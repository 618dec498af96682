//! A Hive table's columns, partitions and files.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::civil::{Date, date};

use super::{LakeTable, Partition, Source, SourceFile, Window, is_hidden, replica};
use crate::catalog::hive_type;
use crate::catalog::{self, Catalog, HiveTable, Storage};
use crate::config::loads::{FileFormat, LoadConfig, LoadOptions};
use crate::load::shape::Shape;
use crate::replica::Replica;
use crate::replica::hive::HiveReplica;
use crate::replica::ledger::Ledger;
use crate::run::Stores;
use crate::table::key::{Key, Rule};
use crate::table::location::Location;
use crate::table::name::ReplicaName;
use crate::table::period::{Period, Unit};
use crate::table::schema::Field;
use crate::table::value::SliceKey;

/// Each partition comes with a copy of every column.
const PARTITIONS_PER_CALL: usize = 300;

const CHANGED: &str = "the table changed while it was read; run again";

struct Reader<'a> {
    catalog: Arc<dyn Catalog>,
    name: ReplicaName,
    table: HiveTable,
    options: &'a LoadOptions,
}

pub async fn find(
    name: &str,
    options: &LoadOptions,
    config: &LoadConfig,
    stores: &Stores,
) -> Result<Source> {
    let (database, table) = name.split_once('.').context("write a Hive table as hive:DB.TABLE")?;
    let name = ReplicaName::new(database, table)?;
    let settings = config.catalog.as_ref().context(
        "a hive: source needs its catalog; give --metastore thrift://HOST:9083 or glue://REGION",
    )?;
    let catalog =
        catalog::connect_to(settings, config.request_timeout, config.concurrency.metastore_calls)?;
    let table = catalog.table(&name).await?;
    let table =
        table.with_context(|| format!("the catalog has no table {name}; check its name"))?;
    refuse_other_kinds(&name, &table)?;
    let reader = Reader { catalog, name, table, options };
    let (table, formats) = match reader.table.parameters.contains_key("bqferry.schema") {
        true => reader.replica(config, stores).await?,
        false => reader.foreign().await?,
    };
    let list = |(index, (partition, format)): (usize, (&Partition, FileFormat))| {
        files_in(partition.location.clone(), (index, format), config, stores)
    };
    let listings =
        stream::iter(table.partitions.iter().zip(formats).enumerate().map(list).collect_vec());
    let files = listings.buffered(config.concurrency.copies).try_concat().await?;
    Ok(Source { files, table: Some(table) })
}

impl Reader<'_> {
    async fn replica(
        &self,
        config: &LoadConfig,
        stores: &Stores,
    ) -> Result<(LakeTable, Vec<FileFormat>)> {
        let replica = HiveReplica::new(self.catalog.clone(), self.name.clone());
        let state = replica.state().await?.context(CHANGED)?;
        let store = stores.open(&state.location, &config.s3).await;
        let schema =
            Ledger::new(store, &state.location, &state.uuid).schema(&state.schema_id).await?;
        let (shape, filled) = replica::original(&schema, &state)?;
        let (chosen, window) = in_window(&state.keys, state.slices, self.options)?;
        let slices = replica.slices(&chosen).await?;
        ensure!(slices.len() == chosen.len(), CHANGED);
        let mut partitions = Vec::new();
        for slice in slices {
            let mut values = Vec::new();
            for ((key, field), value) in state.keys.iter().zip(&filled).zip(&slice.key.0) {
                let Some(field) = field else { continue };
                let spelled = value.as_ref().map(|value| {
                    replica::column_value(key, field, value).with_context(|| {
                        format!(
                            "`{value}` is not a value of the key `{}`; drop that partition",
                            key.name
                        )
                    })
                });
                values.push(spelled.transpose()?);
            }
            partitions.push(Partition {
                location: slice.location,
                values,
                rows: slice.provenance.map(|own| own.rows),
            });
        }
        let formats = vec![format_of(&self.table.storage)?; partitions.len()];
        let keys = filled.into_iter().flatten().collect();
        Ok((LakeTable { shape, is_replica: true, keys, partitions, window }, formats))
    }

    async fn foreign(&self) -> Result<(LakeTable, Vec<FileFormat>)> {
        let table = &self.table;
        let keys: Vec<_> = table.keys.iter().map(hive_type::field).try_collect()?;
        let mut fields: Vec<_> =
            table.storage.columns.iter().map(hive_type::field).try_collect()?;
        if !fields.is_empty() {
            fields.extend(keys.clone());
        }
        let as_key = |field: &Field| {
            Key::new(
                field.name.clone(),
                Rule::Column { column: field.name.clone() },
                field.kind.clone(),
            )
        };
        let all = match keys.is_empty() {
            true => vec![SliceKey::default()],
            false => self.catalog.partition_keys(&self.name).await?,
        };
        let (chosen, window) =
            in_window(&keys.iter().map(as_key).collect_vec(), all, self.options)?;
        let (mut partitions, mut formats) = (Vec::new(), Vec::new());
        let mut add = |key: SliceKey, storage: &Storage| {
            partitions.push(Partition {
                location: storage.location.clone(),
                values: key.0,
                rows: None,
            });
            format_of(storage).map(|format| formats.push(format))
        };
        if keys.is_empty() {
            add(SliceKey::default(), &table.storage)?;
        } else {
            let names = keys.iter().map(|key| key.name.as_str()).collect_vec();
            for part in chosen.chunks(PARTITIONS_PER_CALL) {
                for partition in self.catalog.partitions(&self.name, &names, part).await? {
                    add(partition.key, &partition.storage)?;
                }
            }
        }
        ensure!(partitions.len() == chosen.len(), CHANGED);
        let shape =
            Shape { description: table.parameters.get("comment").cloned(), ..Shape::of(fields) };
        Ok((LakeTable { shape, is_replica: false, keys, partitions, window }, formats))
    }
}

/// For these, the files in the table's folder are not its rows.
fn refuse_other_kinds(name: &ReplicaName, table: &HiveTable) -> Result<()> {
    let says = |key: &str, value: &str| {
        table.parameters.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    };
    let kinds = [
        (says("table_type", "iceberg"), "an Iceberg table"),
        (
            says("table_type", "delta") || says("spark.sql.sources.provider", "delta"),
            "a Delta table",
        ),
        (says("transactional", "true"), "a transactional table"),
        (table.table_type == "VIRTUAL_VIEW", "a view"),
    ];
    match kinds.into_iter().find(|(is_such, _)| *is_such) {
        Some((_, kind)) => bail!(
            "{name} is {kind}, which `load` cannot read; copy it to a plain Parquet table with Spark or Trino, and load that"
        ),
        None => Ok(()),
    }
}

fn format_of(storage: &Storage) -> Result<FileFormat> {
    match storage.input_format.rsplit('.').next() {
        Some("MapredParquetInputFormat") => Ok(FileFormat::Parquet),
        Some("AvroContainerInputFormat") => Ok(FileFormat::Avro),
        _ => bail!(
            "{} is read with {}, and a hive: source must be Parquet or Avro; convert it, or load CSV or JSON by its path",
            storage.location,
            storage.input_format
        ),
    }
}

/// The partitions that touch the days from `--from` to `--to`.
fn in_window(
    keys: &[Key],
    mut slices: Vec<SliceKey>,
    options: &LoadOptions,
) -> Result<(Vec<SliceKey>, Option<Window>)> {
    if options.from.is_none() && options.to.is_none() {
        return Ok((slices, None));
    }
    let period = |index: usize, value: &str| {
        keys[index].period(value).or_else(|| Period::parse(Unit::Day, value))
    };
    let holds_days = |index: &usize| {
        slices
            .iter()
            .filter_map(|slice| slice.value(*index))
            .all(|value| period(*index, value).is_some())
    };
    let index = keys
        .iter()
        .position(|key| key.unit().is_some())
        .or_else(|| (0..keys.len()).find(holds_days));
    let index = index.context("--from and --to need a partition key that holds dates, and the table has none; remove them")?;
    let key = &keys[index];
    let covering = |day| Period::covering(key.unit().unwrap_or(Unit::Day), day);
    let (first, last) = (
        covering(options.from.unwrap_or(date(1, 1, 1))),
        covering(options.to.unwrap_or(Date::MAX)),
    );
    let (column, ends) = (key.column().unwrap_or(&key.name).to_owned(), [first.start, last.last()]);
    slices.retain(|slice| {
        let period = slice.value(index).and_then(|value| period(index, value));
        period.is_some_and(|period| (ends[0]..=ends[1]).contains(&period.start))
    });
    ensure!(
        !slices.is_empty(),
        "no partition lies between --from and --to, so nothing was changed; check the days"
    );
    Ok((slices, Some(Window { column, unit: first.unit, ends })))
}

async fn files_in(
    folder: String,
    (partition, format): (usize, FileFormat),
    config: &LoadConfig,
    stores: &Stores,
) -> Result<Vec<SourceFile>> {
    let folder: Location =
        folder.parse().context("the table's files must be in s3://, gs:// or file://")?;
    let (store, prefix) = (stores.open(&folder, &config.s3).await, folder.key(""));
    let objects = store.list(&prefix).await?.into_iter();
    let files = objects
        .filter(|object| object.size > 0 && !is_hidden(&object.key[prefix.len()..]))
        .map(|object| {
            let location = Location { path: object.key, ..folder.clone() };
            SourceFile {
                name: location.to_string(),
                location,
                store: store.clone(),
                size: object.size,
                format,
                partition,
            }
        });
    Ok(files.collect())
}
