//! What a replica of either kind says about itself, in its parameters or properties.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::Target;
use crate::catalog::{HALF_ALTERED, Parameters};
use crate::table::digest::digest;
use crate::table::mapping::Format;
use crate::table::name::ReplicaName;
use crate::table::state::{ReplicaState, RowFilterDigests, SettingsHistory};

pub const UUID: &str = "bqferry.table.uuid";
pub const CREATED_BY: &str = "bqferry.created.by.run";
const VERSION: &str = "bqferry.format.version";
const SCHEMA: &str = "bqferry.schema";
const SOURCE: &str = "bqferry.source.table";
const LOCATION: &str = "bqferry.location";
const KEYS: &str = "bqferry.keys";
const OWN_COMMENT: &str = "bqferry.comment.digest";
const WITHDRAWN: &str = "bqferry.withdrawn";
const PURGED: &str = "bqferry.purged";
const ROW_FILTER: &str = "bqferry.row.filter";

const MAX_COMMENT_BYTES: usize = 4000;

pub fn not_ours(name: &ReplicaName) -> String {
    format!(
        "the table {name} exists and bqferry did not make it, so it is left alone; \
         give the replica another name, or drop that table"
    )
}

/// As a table of Parquet files, without its slices or its mark.
pub fn state(
    name: &ReplicaName,
    parameters: &Parameters,
    max_version: u32,
) -> Result<ReplicaState> {
    ensure!(parameters.contains_key(UUID), not_ours(name));
    let damaged = |key: &str| {
        format!(
            "the parameter `{key}` of {name} is not as bqferry wrote it; restore it, or drop the table"
        )
    };
    let get = |key: &str| parameters.get(key).with_context(|| damaged(key));
    let version: u32 = get(VERSION)?.parse().with_context(|| damaged(VERSION))?;
    ensure!(version <= max_version, "{name} was written by a newer bqferry; upgrade this one");
    let get_list = |key| parameters.get(key).into_iter().flat_map(|list| list.split(','));
    let row_filter = (get_list(ROW_FILTER).map(String::from).collect_tuple())
        .map(|(template, terms)| RowFilterDigests { template, terms });
    Ok(ReplicaState {
        uuid: get(UUID)?.clone(),
        source: get(SOURCE)?.clone(),
        location: get(LOCATION)?.parse().with_context(|| damaged(LOCATION))?,
        format: Format::Parquet,
        keys: serde_json::from_str(get(KEYS)?).with_context(|| damaged(KEYS))?,
        schema_id: get(SCHEMA)?.clone(),
        withdrawn: get_list(WITHDRAWN).map(Into::into).collect(),
        history: SettingsHistory { purged: get_list(PURGED).map(Into::into).collect(), row_filter },
        properties: parameters.clone(),
        settled: None,
        inheritance: None,
        iceberg: None,
        slices: Vec::new(),
    })
}

/// Makes `parameters` describe `target`. What others have added stays.
pub fn describe(parameters: &mut Parameters, target: &Target, version: u32) {
    let definition = &target.definition;
    // A comment that someone else wrote stays.
    if parameters
        .get("comment")
        .map(digest)
        .is_none_or(|now| parameters.get(OWN_COMMENT) == Some(&now))
    {
        let description = definition.schema.description.as_deref();
        let comment =
            description.map(|text| text[..text.floor_char_boundary(MAX_COMMENT_BYTES)].to_owned());
        set(parameters, [(OWN_COMMENT, comment.as_ref().map(digest)), ("comment", comment)]);
    }
    parameters.extend(definition.properties.clone());
    parameters.entry(CREATED_BY.into()).or_insert_with(|| target.run_id.clone());
    let withdrawn = definition.withdrawn.join(",");
    let SettingsHistory { purged, row_filter } = &definition.history;
    let row_filter =
        row_filter.as_ref().map(|filter| format!("{},{}", filter.template, filter.terms));
    set(
        parameters,
        [
            (HALF_ALTERED, None),
            (VERSION, Some(version.to_string())),
            (UUID, Some(target.uuid.clone())),
            (SOURCE, Some(target.source.clone())),
            (LOCATION, Some(target.location.to_string())),
            (KEYS, Some(serde_json::to_string(&definition.keys).expect("keys are plain data"))),
            (SCHEMA, Some(target.schema_id.clone())),
            (WITHDRAWN, (!withdrawn.is_empty()).then_some(withdrawn)),
            (PURGED, (!purged.is_empty()).then(|| purged.iter().join(","))),
            (ROW_FILTER, row_filter),
        ],
    );
}

pub fn set<const N: usize>(parameters: &mut Parameters, values: [(&str, Option<String>); N]) {
    for (key, value) in values {
        match value {
            Some(value) => parameters.insert(key.to_owned(), value),
            None => parameters.remove(key),
        };
    }
}
