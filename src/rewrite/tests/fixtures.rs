//! Files with the same rows in both formats, on the local file store.

use std::path::Path;
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use apache_avro::{Codec, Schema};
use bytes::Bytes;
use itertools::Itertools;
use num_bigint::BigInt;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::files::datum::Datum;
use crate::store::local::LocalFiles;
use crate::store::{Object, Store};
use crate::table::location::Location;
use crate::table::mapping::Format;

pub const FORMATS: [Format; 2] = [Format::Parquet, Format::Avro];
/// Rows in each row group or block.
pub const GROUP_ROWS: usize = 1500;

pub const PARQUET_SCHEMA: &str = "message schema {
    required int64 Id = 1;
    optional binary Email (STRING) = 2;
    optional fixed_len_byte_array(16) price (DECIMAL(38,9)) = 3;
    optional int64 created (TIMESTAMP(MICROS,false)) = 4;
    optional int64 opens (TIME(MICROS,true)) = 5;
    optional group customer = 6 { optional binary phone (STRING) = 7; }
    required group Items (LIST) = 8 { repeated group list { required group element = 9 {
        optional binary Sku (STRING) = 10;
        optional int64 quantity = 11;
    } } }
}";

pub fn create_avro_schema() -> Value {
    let nullable =
        |name, schema: Value| json!({"name": name, "type": ["null", schema], "default": null});
    let record = |name, fields| json!({"type": "record", "name": name, "namespace": "root", "fields": fields});
    let item_fields = vec![nullable("Sku", json!("string")), nullable("quantity", json!("long"))];
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9});
    json!({"type": "record", "name": "Root", "fields": [
        {"name": "Id", "type": "long", "doc": "The order number", "default": 0},
        nullable("Email", json!({"type": "string", "sqlType": "STRING"})),
        nullable("price", decimal),
        nullable("created", json!({"type": "long", "logicalType": "timestamp-micros"})),
        nullable("opens", json!({"type": "long", "logicalType": "time-micros"})),
        nullable("customer", record("Customer", vec![nullable("phone", json!("string"))])),
        {"name": "Items", "type": {"type": "array", "items": record("Items", item_fields)}},
    ]})
}

/// `price` is unscaled. NULLs and array lengths vary with `id`.
pub fn create_order(id: i64) -> Value {
    let items = (0..id % 4).map(|index| {
        let quantity = (index != 2).then_some(id + index);
        json!({"Sku": format!("secret-sku-{id}-{index}"), "quantity": quantity})
    });
    json!({
        "Id": id,
        "Email": (id % 3 != 0).then(|| format!("secret-email-{id}")),
        "price": (id % 5 != 0).then_some((id - 3) * 250_000_000),
        "created": id * 1_000_001,
        "opens": id,
        "customer": (id % 7 != 0).then(|| json!({"phone": (id % 2 == 0).then_some("secret-phone")})),
        "Items": items.collect_vec(),
    })
}

pub fn encode_orders(format: Format, orders: &[Value]) -> Vec<u8> {
    match format {
        Format::Parquet => encode_parquet(orders, Compression::UNCOMPRESSED),
        Format::Avro | Format::PlainAvro => encode_avro(orders, Codec::Null),
    }
}

pub fn encode_parquet(orders: &[Value], compression: Compression) -> Vec<u8> {
    let metadata = [("sample", "secret-email-1"), ("writer.date.proleptic", "true")]
        .map(|(key, value)| KeyValue::new(key.into(), value.to_owned()));
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_key_value_metadata(Some(metadata.into()))
        .set_write_batch_size(100)
        .set_data_page_row_count_limit(400);
    let schema = Arc::new(parse_message_type(PARQUET_SCHEMA).unwrap());
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    let leaves = writer.schema_descr().columns().to_vec();
    for rows in orders.chunks(GROUP_ROWS) {
        let mut group = writer.next_row_group().unwrap();
        for leaf in &leaves {
            // Each entry is a value, its definition level if it is not NULL, and its repetition level.
            let entries = rows.iter().flat_map(|row| match leaf.path().parts() {
                [name] => vec![(&row[name], leaf.max_def_level(), 0)],
                [parent, name] => {
                    vec![(&row[parent][name], 1 + i16::from(!row[parent].is_null()), 0)]
                }
                [array, ..] if row[array] == json!([]) => vec![(&Value::Null, 1, 0)],
                parts => (row[&parts[0]].as_array().unwrap().iter().enumerate())
                    .map(|(index, item)| (&item[leaf.name()], 2, i16::from(index > 0)))
                    .collect(),
            });
            let (values, definitions, repetitions): (Vec<_>, Vec<_>, Vec<_>) = entries
                .map(|(value, level, repetition)| {
                    (value, level - i16::from(value.is_null()), repetition)
                })
                .collect();
            let (definitions, repetitions) = (Some(&definitions[..]), Some(&repetitions[..]));
            let integers = values.iter().filter_map(|value| value.as_i64());
            let mut column = group.next_column().unwrap().unwrap();
            match column.untyped() {
                ColumnWriter::Int64ColumnWriter(column) => {
                    column.write_batch(&integers.collect_vec(), definitions, repetitions)
                }
                ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
                    let decimals =
                        integers.map(|value| i128::from(value).to_be_bytes().to_vec().into());
                    column.write_batch(&decimals.collect_vec(), definitions, repetitions)
                }
                ColumnWriter::ByteArrayColumnWriter(column) => {
                    let texts = values.iter().filter_map(|value| Some(value.as_str()?.into()));
                    column.write_batch(&texts.collect_vec(), definitions, repetitions)
                }
                _ => unreachable!("the schema has no other physical type"),
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

pub fn encode_avro(orders: &[Value], codec: Codec) -> Vec<u8> {
    let schema = Schema::parse(create_avro_schema()).unwrap();
    let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    writer.add_user_metadata("sample".into(), "secret-email-1").unwrap();
    for order in orders {
        writer.append_value(convert_to_avro(order, &schema)).unwrap();
    }
    writer.into_inner().unwrap()
}

fn convert_to_avro(value: &Value, schema: &Schema) -> Avro {
    match schema {
        Schema::Union(_) if value.is_null() => Avro::Union(0, Box::new(Avro::Null)),
        Schema::Union(union) => {
            Avro::Union(1, Box::new(convert_to_avro(value, &union.variants()[1])))
        }
        Schema::Record(record) => Avro::Record(
            (record.fields.iter())
                .map(|field| {
                    (field.name.clone(), convert_to_avro(&value[&field.name], &field.schema))
                })
                .collect(),
        ),
        Schema::Array(array) => Avro::Array(
            value
                .as_array()
                .unwrap()
                .iter()
                .map(|item| convert_to_avro(item, &array.items))
                .collect(),
        ),
        Schema::Decimal(_) => {
            let bytes = BigInt::from(value.as_i64().unwrap()).to_signed_bytes_be();
            Avro::Decimal(apache_avro::Decimal::new(bytes).unwrap())
        }
        Schema::String => Avro::String(value.as_str().unwrap().into()),
        _ => Avro::Long(value.as_i64().unwrap()),
    }
}

/// Decodes `bytes` with the libraries' own file readers.
pub fn decode_rows(format: Format, bytes: &[u8]) -> Vec<Value> {
    let rows = match format {
        Format::Parquet => (SerializedFileReader::new(Bytes::copy_from_slice(bytes)).unwrap())
            .get_row_iter(None)
            .unwrap()
            .map(|row| Datum::from_parquet_row(&row.unwrap()))
            .collect_vec(),
        Format::Avro | Format::PlainAvro => (apache_avro::Reader::new(bytes).unwrap())
            .map(|row| Datum::from_avro(row.unwrap()))
            .collect_vec(),
    };
    rows.into_iter().map(|row| convert_to_json(&row.unwrap())).collect()
}

/// A decimal is unscaled, and is a string if it exceeds INT64.
pub fn convert_to_json(datum: &Datum) -> Value {
    match datum {
        Datum::Null => Value::Null,
        Datum::Bool(value) => json!(value),
        Datum::Integer(value) => json!(value),
        Datum::Double(value) => json!(value),
        Datum::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Datum::Decimal(value) => i64::try_from(value).map_or(json!(value.to_string()), Value::from),
        Datum::List(items) => items.iter().map(convert_to_json).collect(),
        Datum::Record(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), convert_to_json(value))).collect()
        }
    }
}

pub struct Fixture(TempDir);

impl Fixture {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn create_location(&self) -> Location {
        format!("file://{}/{}", self.0.path().display(), uuid::Uuid::new_v4()).parse().unwrap()
    }

    pub fn store_file(&self, bytes: &[u8]) -> (Arc<dyn Store>, Object) {
        let location = self.create_location();
        std::fs::write(Path::new("/").join(&location.path), bytes).unwrap();
        self.open_file(&location)
    }

    pub fn open_file(&self, location: &Location) -> (Arc<dyn Store>, Object) {
        let size = Path::new("/").join(&location.path).metadata().unwrap().len();
        (Arc::new(LocalFiles), Object { key: location.path.clone(), size, age: Default::default() })
    }

    /// Includes unfinished uploads.
    pub fn count_files(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }
}
