//! Rebuilds a replica's stored schema from its catalog, after the loss of `_bqferry/`.

use anyhow::Result;
use itertools::Itertools;

use crate::config::Replication;
use crate::plan::blueprint::{Blueprint, Source};
use crate::plan::columns::choose;
use crate::plan::fingerprint::Fingerprint;
use crate::plan::selection::Selection;
use crate::replica::Replica;
use crate::table::name::hive_column_name;
use crate::table::schema::{ByName, Field};
use crate::table::state::{ReplicaState, StoredSchema};

pub async fn rebuild_schema(
    replica: &dyn Replica,
    state: &ReplicaState,
    (job, source, selection): (&Replication, &Source, &Selection),
) -> Result<StoredSchema> {
    let live = replica.slices(&state.slices).await?;
    let fingerprints =
        live.iter().filter_map(|slice| Fingerprint::parse(&slice.provenance.as_ref()?.fingerprint));
    let epoch = fingerprints.map(|fingerprint| fingerprint.epoch).max().unwrap_or(0);

    // The catalog has the schema's digest, which proves it if the source gives the same again.
    let mut job = job.clone();
    job.options.format = Some(state.format);
    if let Ok(fresh) = Blueprint::new(job.clone(), source.clone(), selection.clone(), None, false) {
        let schema = StoredSchema { epoch, ..fresh.definition.schema };
        if schema.id() == state.schema_id {
            return Ok(schema);
        }
    }

    let fields = &source.table.fields;
    let has_name = |field: &Field, name: &str| hive_column_name(&field.name) == name;
    let is_key = |name: &str| state.keys.iter().any(|key| key.name == name);
    let mut columns = replica.get_declared_columns().await?;
    // Iceberg also declares the keys that are no column of the source.
    columns.retain(|column| {
        !is_key(&column.name) || fields.iter().any(|field| has_name(field, &column.name))
    });
    // A replicated field that the catalog lacks is new, which matters for finding renames.
    let replicated = choose(fields, &job.options.columns);
    let replicated = ByName::new(&replicated);
    let is_old = |field: &&Field| {
        replicated.get(&field.name).is_none()
            || is_key(&hive_column_name(&field.name))
            || columns.iter().any(|column| has_name(field, &column.name))
    };
    Ok(StoredSchema {
        source_fields: fields.iter().filter(is_old).cloned().collect_vec(),
        columns,
        description: None,
        source_partitioning: None,
        // Any column may have been renamed, so every partition is compared or copied again.
        epoch: epoch + 1,
        max_lengths: Default::default(),
    })
}
