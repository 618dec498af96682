//! What Circus Train's BigQuery plugin left in a table, and how it spelled things.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::column::{Column, HiveType};
use super::name::hive_column_name;
use super::period::{EPOCH, time_text};
use super::schema::{Decimal, Kind, Mode};

/// A table of Circus Train's that bqferry has not yet published to.
#[derive(Clone, Debug)]
pub struct Inheritance {
    /// The column that it is partitioned by.
    pub key: Option<String>,
    /// Absent if no value matched the plugin's filter.
    pub avro_schema: Option<String>,
    /// Each different one that its partitions have.
    pub partition_schemas: Vec<String>,
}

/// Whether `name` is one of Circus Train's folders, such as `ctp-20240131t020000.123z-ab12cd34`.
pub fn is_event_folder(name: &str) -> bool {
    let parts: Vec<_> = name.split('-').collect();
    matches!(parts[..], ["ctt" | "ctp", time, _] if jiff::civil::DateTime::strptime("%Y%m%dt%H%M%S%.fz", time).is_ok())
}

/// The columns that readers derive from an Avro schema. Their BigQuery types are unknown.
pub fn columns(avro_schema: &str) -> Result<Vec<Column>> {
    fields(&serde_json::from_str(avro_schema)?)
}

fn fields(record: &Value) -> Result<Vec<Column>> {
    let column = |field: &Value| {
        let name = field["name"].as_str().context("a field has no name")?;
        let declared = not_null(&field["type"]);
        let is_array = declared["type"] == "array";
        let element = if is_array { not_null(&declared["items"]) } else { declared };
        Ok(Column {
            name: hive_column_name(name),
            hive_type: hive_type(element).with_context(|| format!("column `{name}`"))?,
            mode: if is_array { Mode::Repeated } else { Mode::Nullable },
            source_name: name.to_owned(),
            source_type: String::new(),
            description: field["doc"].as_str().map(str::to_owned),
            dropped: false,
            withdrawn: false,
        })
    };
    record["fields"].as_array().context("it is not a record")?.iter().map(column).collect()
}

fn not_null(schema: &Value) -> &Value {
    schema
        .as_array()
        .and_then(|union| union.iter().find(|branch| *branch != "null"))
        .unwrap_or(schema)
}

fn hive_type(schema: &Value) -> Result<HiveType> {
    let digits = |name: &str| schema[name].as_u64().unwrap_or(0) as u8;
    Ok(match schema.as_str().or(schema["type"].as_str()).unwrap_or_default() {
        "bytes" if schema["logicalType"] == "decimal" => {
            HiveType::Decimal(Decimal { precision: digits("precision"), scale: digits("scale") })
        }
        "bytes" => HiveType::Binary,
        "int" if schema["logicalType"] == "date" => HiveType::Date,
        "long" => HiveType::Bigint,
        "double" => HiveType::Double,
        "boolean" => HiveType::Boolean,
        "string" => HiveType::String,
        "record" => HiveType::Struct(fields(schema)?),
        _ => bail!("BigQuery does not export {schema}"),
    })
}

/// Our spelling of a key's value as BigQuery's API gives it, which Circus Train used as it came.
/// Only numbers that Java prints differ, a TIMESTAMP being a number of seconds.
pub fn raw_value(kind: &Kind, value: &str) -> Option<String> {
    match kind {
        Kind::Timestamp => {
            let micros = value
                .strip_suffix('Z')?
                .parse::<jiff::civil::DateTime>()
                .ok()?
                .duration_since(EPOCH)
                .as_micros();
            let digits = micros.unsigned_abs().to_string();
            Some(as_java_prints(micros < 0, &digits, digits.len() as i32 - 7))
        }
        Kind::Float64 => {
            let number = value.parse::<f64>().ok().filter(|number| number.is_finite())?;
            let scientific = format!("{:e}", number.abs());
            let (mantissa, exponent) = scientific.split_once('e')?;
            Some(as_java_prints(
                number.is_sign_negative(),
                &mantissa.replace('.', ""),
                exponent.parse().ok()?,
            ))
        }
        _ => None,
    }
}

/// The TIMESTAMP that a raw value stands for, in our spelling.
pub fn timestamp_of_raw(raw: &str) -> Option<String> {
    let (mantissa, exponent) = raw.split_once(['E', 'e']).unwrap_or((raw, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()? + 6 - fraction.len() as i32;
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    // A double may have been printed with more digits than there are microseconds.
    let micros = if shift >= 0 {
        digits.checked_mul(scale)?
    } else {
        (digits + digits.signum() * scale / 2) / scale
    };
    let time =
        EPOCH.checked_add(jiff::SignedDuration::from_micros(micros.try_into().ok()?)).ok()?;
    Some(time_text(&Kind::Timestamp, time))
}

/// The number `d.ddd` times ten to the `exponent`.
fn as_java_prints(is_negative: bool, digits: &str, exponent: i32) -> String {
    let (sign, digits) = (if is_negative { "-" } else { "" }, digits.trim_end_matches('0'));
    let with_point = |whole: usize| {
        let padded = format!("{digits:0<width$}", width = whole + 1);
        format!("{sign}{}.{}", &padded[..whole], &padded[whole..])
    };
    match exponent {
        _ if digits.is_empty() => with_point(1),
        0..7 => with_point(exponent as usize + 1),
        -3..0 => format!("{sign}0.{}{digits}", "0".repeat(exponent.unsigned_abs() as usize - 1)),
        _ => format!("{}E{exponent}", with_point(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_spelled_as_the_api_spells_them() {
        let cases = [
            ("2018-01-01T00:00:00.000000Z", "1.5147648E9"),
            ("2018-01-01T00:00:00.000001Z", "1.514764800000001E9"),
            ("2001-09-09T01:46:40.000000Z", "1.0E9"),
            ("1970-01-01T00:00:00.000000Z", "0.0"),
            ("1970-01-02T00:00:00.000000Z", "86400.0"),
            ("1969-12-31T23:59:59.995000Z", "-0.005"),
            ("0001-01-01T00:00:00.000000Z", "-6.21355968E10"),
            ("9999-12-31T23:59:59.999999Z", "2.53402300799999999E11"),
        ];
        for (ours, raw) in cases {
            assert_eq!(raw_value(&Kind::Timestamp, ours).unwrap(), raw);
            assert_eq!(timestamp_of_raw(raw).unwrap(), ours);
        }
        assert_eq!(
            timestamp_of_raw("1.5147648001229999E9").unwrap(),
            "2018-01-01T00:00:00.123000Z"
        );
    }

    #[test]
    fn floats_are_spelled_as_java_spells_them() {
        for (ours, raw) in
            [("1", "1.0"), ("-12.5", "-12.5"), ("10000000", "1.0E7"), ("1e-05", "1.0E-5")]
        {
            assert_eq!(raw_value(&Kind::Float64, ours).unwrap(), raw);
        }
    }

    #[test]
    fn only_event_ids_are_event_folders() {
        let names =
            ["ctp-20240131t020000.123z-ab12cd34", "ctt-backup-2024", "20240131t020000z-ab12cd34-1"];
        assert_eq!(names.map(is_event_folder), [true, false, false]);
    }
}
