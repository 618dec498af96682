//! Every type and every `types:` option: what goes in, and what a reader must give back.

/// How a column is declared, which decides how it is read as text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hive {
    /// Trino's name for a type that is simply cast.
    Plain(&'static str),
    Double,
    Binary,
    /// A `timestamp` that is a point in time, shown in UTC.
    Instant,
    /// A `timestamp` that is a reading of a clock.
    WallClock,
    /// Shown as `start/end`, with Trino's name for the type of both.
    Range(&'static str),
}

pub struct Case {
    /// The replica's `types:` setting, by its name in [`OPTIONS`].
    pub options: &'static str,
    pub formats: &'static [&'static str],
    pub source: &'static str,
    pub hive: Hive,
    /// GoogleSQL, and the text that it must be read as.
    pub values: &'static [(&'static str, &'static str)],
}

pub const OPTIONS: [(&str, &str); 4] = [
    ("defaults", "{}"),
    (
        "numbers",
        r#"{"timestamp": "bigint", "datetime": "bigint", "time": "bigint", "bignumeric": "decimal(38,10)"}"#,
    ),
    ("texts", r#"{"timestamp": "string", "date": "string"}"#),
    ("clocks", r#"{"datetime": "timestamp"}"#),
];

pub const BOTH: &[&str] = &["parquet", "avro"];
const PARQUET: &[&str] = &["parquet"];
const AVRO: &[&str] = &["avro"];
const TEXT: Hive = Hive::Plain("varchar");
const BIGINT: Hive = Hive::Plain("bigint");

const DATES: &[(&str, &str)] = &[
    ("DATE '0001-01-01'", "0001-01-01"),
    ("DATE '9999-12-31'", "9999-12-31"),
    ("DATE '2024-02-29'", "2024-02-29"),
    ("DATE '1582-10-04'", "1582-10-04"),
    ("DATE '1582-10-15'", "1582-10-15"),
];
const FIRST_INSTANT: &str = "TIMESTAMP '0001-01-01 00:00:00+00'";
const LAST_INSTANT: &str = "TIMESTAMP '9999-12-31 23:59:59.999999+00'";
/// Los Angeles has no such time of day.
const GAP_INSTANT: &str = "TIMESTAMP '2024-03-10 02:30:00.000001+00'";
const MICROS: &[(&str, &str)] = &[
    (FIRST_INSTANT, "-62135596800000000"),
    (LAST_INSTANT, "253402300799999999"),
    (GAP_INSTANT, "1710037800000001"),
];
const FIRST_CLOCK: &str = "DATETIME '0001-01-01 00:00:00'";
const LAST_CLOCK: &str = "DATETIME '9999-12-31 23:59:59.999999'";
const WHOLE_MINUTE: &str = "DATETIME '2022-03-14 06:05:00'";

const fn case(
    options: &'static str,
    formats: &'static [&'static str],
    source: &'static str,
    hive: Hive,
    values: &'static [(&'static str, &'static str)],
) -> Case {
    Case { options, formats, source, hive, values }
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("defaults", BOTH, "INT64", BIGINT, &[
        ("-9223372036854775807 - 1", "-9223372036854775808"),
        ("9223372036854775807", "9223372036854775807"),
        ("170712627001774500", "170712627001774500"),
    ]),
    case("defaults", BOTH, "FLOAT64", Hive::Double, &[
        ("CAST('NaN' AS FLOAT64)", "NaN"),
        ("CAST('-inf' AS FLOAT64)", "-inf"),
        ("CAST('1.7976931348623157e308' AS FLOAT64)", "1.7976931348623157e308"),
        ("CAST('5e-324' AS FLOAT64)", "5e-324"),
        ("CAST('-0.0' AS FLOAT64)", "-0.0"),
    ]),
    case("defaults", BOTH, "BOOL", Hive::Plain("boolean"), &[("TRUE", "true"), ("FALSE", "false")]),
    case("defaults", BOTH, "STRING", TEXT, &[
        ("''", ""), (r"'it\'s é名😀\n\t\\N '", "it's é名😀\n\t\\N "), (r"'\\N'", "\\N"),
    ]),
    case("defaults", BOTH, "BYTES", Hive::Binary, &[("b''", ""), (r"b'\x00\xff\x80'", "00FF80")]),
    case("defaults", BOTH, "DATE", Hive::Plain("date"), DATES),
    case("texts", BOTH, "DATE", TEXT, DATES),
    case("defaults", BOTH, "NUMERIC", Hive::Plain("decimal(38,9)"), &[
        ("NUMERIC '99999999999999999999999999999.999999999'", "99999999999999999999999999999.999999999"),
        ("NUMERIC '-99999999999999999999999999999.999999999'", "-99999999999999999999999999999.999999999"),
        ("NUMERIC '0.000000001'", "0.000000001"),
    ]),
    case("defaults", BOTH, "NUMERIC(5, 2)", Hive::Plain("decimal(5,2)"), &[
        ("NUMERIC '-999.99'", "-999.99"), ("NUMERIC '1.5'", "1.50"),
    ]),
    case("defaults", BOTH, "BIGNUMERIC(38, 20)", Hive::Plain("decimal(38,20)"), &[
        ("BIGNUMERIC '-999999999999999999.99999999999999999999'", "-999999999999999999.99999999999999999999"),
    ]),
    case("defaults", BOTH, "BIGNUMERIC", TEXT, &[
        ("BIGNUMERIC '1.5'", "1.5"),
        (
            "BIGNUMERIC '578960446186580977117854925043439539266.34992332820282019728792003956564819967'",
            "578960446186580977117854925043439539266.34992332820282019728792003956564819967",
        ),
        ("BIGNUMERIC '-1e-38'", "-0.00000000000000000000000000000000000001"),
    ]),
    case("numbers", BOTH, "BIGNUMERIC", Hive::Plain("decimal(38,10)"), &[
        ("BIGNUMERIC '1.5'", "1.5000000000"),
        ("BIGNUMERIC '-9999999999999999999999999999.9999999999'", "-9999999999999999999999999999.9999999999"),
    ]),
    case("defaults", PARQUET, "TIMESTAMP", Hive::Instant, &[
        (FIRST_INSTANT, "0001-01-01 00:00:00.000000"),
        (LAST_INSTANT, "9999-12-31 23:59:59.999999"),
        (GAP_INSTANT, "2024-03-10 02:30:00.000001"),
        ("TIMESTAMP '1969-12-31 23:59:59.999999+00'", "1969-12-31 23:59:59.999999"),
    ]),
    case("defaults", AVRO, "TIMESTAMP", BIGINT, MICROS),
    case("numbers", BOTH, "TIMESTAMP", BIGINT, MICROS),
    case("texts", BOTH, "TIMESTAMP", TEXT, &[
        (FIRST_INSTANT, "0001-01-01T00:00:00.000000Z"),
        (LAST_INSTANT, "9999-12-31T23:59:59.999999Z"),
        (GAP_INSTANT, "2024-03-10T02:30:00.000001Z"),
    ]),
    case("defaults", PARQUET, "DATETIME", TEXT, &[
        (FIRST_CLOCK, "0001-01-01T00:00:00.000000"),
        (LAST_CLOCK, "9999-12-31T23:59:59.999999"),
        (WHOLE_MINUTE, "2022-03-14T06:05:00.000000"),
    ]),
    case("defaults", AVRO, "DATETIME", TEXT, &[
        (FIRST_CLOCK, "0001-01-01T00:00:00"),
        (LAST_CLOCK, "9999-12-31T23:59:59.999999"),
        (WHOLE_MINUTE, "2022-03-14T06:05:00"),
    ]),
    case("numbers", BOTH, "DATETIME", BIGINT, &[
        (FIRST_CLOCK, "-62135596800000000"), (LAST_CLOCK, "253402300799999999"),
    ]),
    case("clocks", PARQUET, "DATETIME", Hive::WallClock, &[(WHOLE_MINUTE, "2022-03-14 06:05:00.000000")]),
    case("defaults", BOTH, "TIME", TEXT, &[
        ("TIME '00:00:00'", "00:00:00.000000"),
        ("TIME '12:00:00.000001'", "12:00:00.000001"),
        ("TIME '23:59:59.999999'", "23:59:59.999999"),
    ]),
    case("numbers", BOTH, "TIME", BIGINT, &[("TIME '00:00:00'", "0"), ("TIME '23:59:59.999999'", "86399999999")]),
    case("defaults", BOTH, "JSON", TEXT, &[
        (r#"JSON '{"a":[1,null,"é"]}'"#, r#"{"a":[1,null,"é"]}"#), ("JSON 'null'", "null"), (r#"JSON '""'"#, r#""""#),
    ]),
    case("defaults", BOTH, "GEOGRAPHY", TEXT, &[("ST_GEOGFROMTEXT('POINT(-122.35 47.62)')", "POINT(-122.35 47.62)")]),
    case("defaults", BOTH, "INTERVAL", TEXT, &[
        ("INTERVAL '1-2 3 4:5:6.000007' YEAR TO SECOND", "1-2 3 4:5:6.000007"),
        ("INTERVAL '-10000-0 0 0:0:0' YEAR TO SECOND", "-10000-0 0 0:0:0"),
    ]),
    case("defaults", BOTH, "RANGE<DATE>", Hive::Range("date"), &[
        ("RANGE<DATE> '[2024-01-01, 9999-12-31)'", "2024-01-01/9999-12-31"),
        ("RANGE<DATE> '[UNBOUNDED, UNBOUNDED)'", "/"),
    ]),
    case("defaults", PARQUET, "RANGE<DATETIME>", Hive::Range("varchar"), &[
        ("RANGE<DATETIME> '[2024-01-01 00:00:00, UNBOUNDED)'", "2024-01-01T00:00:00.000000/"),
    ]),
    case("numbers", BOTH, "RANGE<TIMESTAMP>", Hive::Range("bigint"), &[
        ("RANGE<TIMESTAMP> '[UNBOUNDED, 1970-01-01 00:00:01+00)'", "/1000000"),
    ]),
];
