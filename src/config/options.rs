//! Reads what an entry says about how its tables are copied.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::model::{
    ColumnChoice, FilterMeaning, PartitionBy, ReplicaCatalog, ReplicationMode, Strategy,
    TableOptions, TransferBy, UploadOptions,
};
use super::path::relax;
use super::section::Section;
use super::{upload, value};
use crate::table::mapping::{Codec, Format, MAX_DECIMAL_PRECISION, Mapping, TimeAs, TypeOptions};
use crate::table::schema::Decimal;

const PLUGIN_PARTITION_BY: &str = "copier-options.circustrain-bigquery-partition-by";
const PLUGIN_FILTER: &str = "copier-options.circustrain-bigquery-partition-filter";
const FILTER_KEYS: [&str; 2] = ["source-table.partition-filter", PLUGIN_FILTER];
const MAX_PARTITIONS: usize = i32::MAX as usize;
const RESERVED_PROPERTIES: [&str; 6] = [
    "external",
    "external.table.purge",
    "format-version",
    "metadata_location",
    "schema.name-mapping.default",
    "table_type",
];

/// What the top level gives to every entry.
pub struct Defaults {
    is_glue: bool,
    only_iceberg: bool,
    table_properties: BTreeMap<String, String>,
    upload: UploadOptions,
}

impl Defaults {
    pub fn read(root: &Section, replica: Option<&ReplicaCatalog>) -> Self {
        Self {
            is_glue: matches!(replica, Some(ReplicaCatalog::Glue(_))),
            only_iceberg: matches!(replica, Some(ReplicaCatalog::Rest(_))),
            table_properties: read_properties(root),
            upload: upload::read(root, &UploadOptions::default()),
        }
    }
}

pub fn read(entry: &Section, defaults: &Defaults) -> TableOptions {
    let transfer = entry.get("transfer", transfer).unwrap_or_default();
    entry.get("source-table.generate-partition-filter", no_generated_filter);
    let (format, iceberg) = read_format(entry, defaults).unzip();
    let iceberg = iceberg.unwrap_or(false);
    if transfer == TransferBy::Stream && format == Some(Format::Avro) {
        entry.refuse("transfer", "`stream` writes Parquet; remove it, or remove `format: avro`");
    }
    let partition_by =
        agreed(entry, ["replica-table.partition-by", PLUGIN_PARTITION_BY], read_keys);
    let partition_filter = agreed(entry, FILTER_KEYS, Section::filter);
    if entry.has(PLUGIN_FILTER) && partition_filter.is_some() && partition_by.is_none() {
        entry.note(
            PLUGIN_FILTER,
            "is applied, although Circus Train ignored it without a partition column",
        );
    }
    let protected_as_visible =
        agreed(entry, ["protected-data", "source-table.protected-data"], |entry, key| {
            entry.get(key, |text| value::choice(text, &[("refuse", false), ("as-visible", true)]))
        });
    let own_properties = Some(read_properties(entry)).filter(|own| !own.is_empty());
    TableOptions {
        partition_by: partition_by.map_or(PartitionBy::Default, PartitionBy::Keys),
        partition_filter,
        filter_template: FILTER_KEYS.iter().find_map(|key| entry.get_raw_text(key)),
        filter_meaning: entry.get("source-table.filter-meaning", |text| {
            value::choice(
                text,
                &[("rows", FilterMeaning::Rows), ("partitions", FilterMeaning::Partitions)],
            )
        }),
        partition_limit: entry
            .get("source-table.partition-limit", value::count_up_to(MAX_PARTITIONS)),
        max_partitions: entry
            .get("replica-table.max-partitions", value::count_up_to(MAX_PARTITIONS)),
        string_keys: entry
            .get("replica-table.key-types", |text| {
                value::choice(text, &[("typed", false), ("string", true)])
            })
            // Glue's filters are reported to fail on keys of other types. It never sees Iceberg's.
            .unwrap_or(defaults.is_glue && !iceberg),
        columns: read_columns(&entry.child("source-table")),
        format,
        iceberg,
        transfer,
        codec: entry
            .get("replica-table.parquet-compression", |text| {
                value::choice(
                    text,
                    &[("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("zstd", Codec::Zstd)],
                )
            })
            .unwrap_or(match transfer {
                TransferBy::Extract => Codec::Gzip,
                TransferBy::Stream => Codec::Zstd,
            }),
        types: read_types(&entry.child("replica-table.types"), format, iceberg),
        protected_as_visible: protected_as_visible.unwrap_or(false),
        mode: entry.get("replication-mode", mode).unwrap_or_default(),
        strategy: entry.get("replication-strategy", strategy),
        is_strategy_inherited: false,
        keep_orphans: entry.get("orphaned-data-strategy", keeps_orphans).unwrap_or(false),
        table_properties: own_properties.unwrap_or_else(|| defaults.table_properties.clone()),
        upload: upload::read(entry, &defaults.upload),
        has_left_glob: false,
    }
}

fn read_format(entry: &Section, defaults: &Defaults) -> Option<(Format, bool)> {
    const KEY: &str = "replica-table.format";
    let given = entry.get(KEY, format);
    if !defaults.only_iceberg {
        return given;
    }
    if given.is_some_and(|(_, iceberg)| !iceberg) {
        entry
            .refuse(KEY, "a REST catalog holds only Iceberg tables; write `iceberg`, or remove it");
    }
    Some((Format::Parquet, true))
}

/// A setting that either of two keys can give.
fn agreed<'a, T: PartialEq>(
    entry: &Section<'a>,
    keys: [&str; 2],
    read: impl Fn(&Section<'a>, &str) -> Option<T>,
) -> Option<T> {
    let [first, second] = keys.map(|key| read(entry, key));
    if first.is_some() && second.is_some() && first != second {
        entry.refuse(
            keys[1],
            format!("differs from `{}`, which means the same; remove one", keys[0]),
        );
    }
    first.or(second)
}

fn read_keys(entry: &Section, key: &str) -> Option<Vec<String>> {
    let keys = entry.list(key, value::whole_item)?;
    let has_none = keys.iter().any(|key| key.eq_ignore_ascii_case("none"));
    if keys.is_empty() {
        entry.refuse(key, "empty; name the keys, write `none`, or remove it to follow the source");
    } else if has_none && keys.len() > 1 {
        entry.refuse(key, "`none` cannot stand beside a key; remove one");
    }
    Some(if has_none { Vec::new() } else { keys })
}

fn read_columns(source: &Section) -> ColumnChoice {
    let only = source.list("columns", value::whole_item);
    let except = source.list("exclude-columns", value::whole_item).filter(|list| !list.is_empty());
    if only.as_ref().is_some_and(Vec::is_empty) {
        source.refuse("columns", "empty; name the columns, or remove it to copy all");
    } else if only.is_some() && except.is_some() {
        source.refuse("exclude-columns", "cannot be combined with `columns`; remove one");
    }
    only.map(ColumnChoice::Only).or(except.map(ColumnChoice::Except)).unwrap_or_default()
}

/// A default that is spelled out is stored as unset, so that it changes no fingerprint.
fn read_types(section: &Section, format: Option<Format>, iceberg: bool) -> TypeOptions {
    const CHOICES: [(&str, TimeAs); 3] =
        [("timestamp", TimeAs::Timestamp), ("bigint", TimeAs::Bigint), ("string", TimeAs::String)];
    let time_as = |key, choices| section.get(key, |text| value::choice(text, choices));
    let date_as_string =
        section.get("date", |text| value::choice(text, &[("date", false), ("string", true)]));
    let types = TypeOptions {
        timestamp: time_as("timestamp", &CHOICES[..]),
        datetime: time_as("datetime", &CHOICES[..])
            .filter(|&choice| iceberg || choice != TimeAs::String),
        time: time_as("time", &CHOICES[1..]).filter(|&choice| choice != TimeAs::String),
        date_as_string: date_as_string.unwrap_or(false),
        bignumeric: section.get("bignumeric", bignumeric).flatten(),
        widens_numeric: false,
    };
    if let Err(error) = (Mapping { format: format.unwrap_or_default(), types }).columns(&[]) {
        section.refuse("", error);
    }
    types
}

fn bignumeric(text: &str) -> Result<Option<Decimal>> {
    let compact = text.to_ascii_lowercase().replace(' ', "");
    if compact == "string" {
        return Ok(None);
    }
    let digits = || {
        let (precision, scale) =
            compact.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
        let fits = (1..=MAX_DECIMAL_PRECISION).contains(&precision) && scale <= precision;
        fits.then_some(Decimal { precision, scale })
    };
    digits().map(Some).with_context(|| {
        format!(
            "`{text}` is not a choice here; write `string`, or `'decimal(P,S)'` in quotes, \
             with S <= P <= {MAX_DECIMAL_PRECISION}"
        )
    })
}

fn read_properties(owner: &Section) -> BTreeMap<String, String> {
    owner.map("transform-options.table-properties", |name| {
        let name = name.to_ascii_lowercase();
        let reserved = RESERVED_PROPERTIES.contains(&name.as_str())
            || name.starts_with("bqferry.")
            || name.starts_with("avro.schema.");
        ensure!(!reserved, "this property decides how the replica is read or deleted, so it is bqferry's to set; remove it");
        Ok(())
    })
}

fn transfer(text: &str) -> Result<TransferBy> {
    value::choice(text, &[("extract", TransferBy::Extract), ("stream", TransferBy::Stream)])
}

/// The files' format, and whether the table is Iceberg's.
fn format(text: &str) -> Result<(Format, bool)> {
    let (parquet, avro) = (Format::Parquet, Format::Avro);
    value::choice(
        text,
        &[("parquet", (parquet, false)), ("avro", (avro, false)), ("iceberg", (parquet, true))],
    )
}

fn no_generated_filter(text: &str) -> Result<()> {
    ensure!(
        !value::boolean(text)?,
        "no filter is generated, since only changed partitions are copied anyway; remove it"
    );
    Ok(())
}

fn mode(text: &str) -> Result<ReplicationMode> {
    ensure!(
        relax(text) != "metadatamirror",
        "METADATA_MIRROR points Hive at the source's files, and BigQuery has none; write `FULL`"
    );
    let choices = [
        ("FULL", ReplicationMode::Full),
        ("FULL_OVERWRITE", ReplicationMode::FullOverwrite),
        ("METADATA_UPDATE", ReplicationMode::MetadataUpdate),
    ];
    value::choice(text, &choices)
}

fn strategy(text: &str) -> Result<Strategy> {
    value::choice(
        text,
        &[("UPSERT", Strategy::Upsert), ("PROPAGATE_DELETES", Strategy::PropagateDeletes)],
    )
}

fn keeps_orphans(text: &str) -> Result<bool> {
    value::choice(text, &[("HOUSEKEEPING", false), ("NONE", true)])
}
