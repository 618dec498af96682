//! Small facts for tests.

use crate::replica::Target;
use crate::table::key::Key;
use crate::table::mapping::{Format, Mapping};
use crate::table::schema::Field;
use crate::table::state::{Definition, StoredSchema};

pub fn target(fields: &[Field], keys: Vec<Key>) -> Target {
    let schema = StoredSchema {
        columns: Mapping::default().columns(fields).unwrap(),
        description: None,
        source_fields: fields.to_vec(),
        source_partitioning: None,
        epoch: 0,
        max_lengths: Default::default(),
    };
    Target {
        uuid: uuid::Uuid::nil().to_string(),
        source: "p.src.t".into(),
        location: "s3://a-bucket-of-the-data-lake/warehouse/sales.db/orders".parse().unwrap(),
        schema_id: schema.id(),
        definition: Definition {
            format: Format::Parquet,
            keys,
            schema,
            withdrawn: Vec::new(),
            history: Default::default(),
            properties: Default::default(),
        },
        run_id: crate::run::new_run_id(),
        recreate: false,
    }
}
