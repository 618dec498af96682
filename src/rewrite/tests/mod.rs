mod failures;
pub mod fixtures;
mod formats;

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use itertools::Itertools;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::fixtures::*;
use super::{Cast, Transform, TransformError, rewrite_file};
use crate::files::datum::Datum;
use crate::files::{Footer, Scanner};
use crate::store::local::LocalFiles;
use crate::table::mapping::Format;
use crate::table::schema::Decimal;

/// Also checks the returned description against the stored file, and that a failure stores nothing.
async fn rewrite_bytes(format: Format, input: &[u8], transform: Transform) -> Result<Vec<u8>> {
    let (fixture, stop) = (Fixture::new(), CancellationToken::new());
    let (source, location) = (fixture.store_file(input), fixture.create_location());
    let result =
        rewrite_file(source, (Arc::new(LocalFiles), &location), format, transform.into(), &stop)
            .boxed()
            .await;
    assert_eq!(fixture.count_files(), 1 + usize::from(result.is_ok()));
    let stored = result?;
    let output = std::fs::read(format!("/{}", location.path)).unwrap();
    let mut scanner = Scanner::new(format);
    scanner.feed(&output.clone().into());
    let Ok(Footer::Read(contents)) = scanner.finish() else { panic!("the output is invalid") };
    assert_eq!(
        (stored.location, stored.bytes, stored.rows, stored.statistics),
        (location, output.len() as u64, contents.rows, contents.statistics)
    );
    Ok(output)
}

async fn rewrite_orders(
    format: Format,
    orders: &[Value],
    transform: Transform,
) -> Result<Vec<Value>> {
    let output = rewrite_bytes(format, &encode_orders(format, orders), transform).await?;
    Ok(decode_rows(format, &output))
}

fn create_orders(count: usize) -> Vec<Value> {
    (0..count as i64).map(create_order).collect()
}

fn remove_columns(paths: &[&str]) -> Transform {
    Transform::default().remove_columns(paths)
}

fn cast_to_decimal(precision: u8, scale: u8) -> Cast {
    Cast::Decimal(Decimal { precision, scale })
}

fn get_id(row: &Datum) -> i64 {
    convert_to_json(row.member("id", 0)).as_i64().unwrap()
}

fn contains_text(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

#[tokio::test]
async fn the_identity_and_missing_paths_keep_all_rows() {
    for format in [Format::Parquet, Format::Avro, Format::PlainAvro] {
        for orders in [create_orders(0), create_orders(GROUP_ROWS + 1)] {
            let missing =
                remove_columns(&["absent", "id.x", "sku", "items.list", "items.list.element"])
                    .cast_column("absent", Cast::Text);
            for transform in [Transform::default(), missing] {
                assert_eq!(rewrite_orders(format, &orders, transform).await.unwrap(), orders);
            }
        }
    }
}

#[tokio::test]
async fn removes_every_byte_of_columns_and_nested_fields() {
    let orders = create_orders(GROUP_ROWS + 10);
    let mut expected = orders.clone();
    for order in expected.iter_mut().map(|order| order.as_object_mut().unwrap()) {
        order.retain(|name, _| name != "Email" && name != "customer");
        for item in order["Items"].as_array_mut().unwrap() {
            item.as_object_mut().unwrap().remove("Sku");
        }
    }
    for format in FORMATS {
        let input = encode_orders(format, &orders);
        let transform = remove_columns(&["EMAIL", "customer.phone", "items.sku"]);
        let output = rewrite_bytes(format, &input, transform).await.unwrap();
        assert_eq!(decode_rows(format, &output), expected);
        for text in ["secret", "Email", "customer", "Sku"] {
            assert!(contains_text(&input, text) && !contains_text(&output, text), "{text}");
        }
    }
}

#[tokio::test]
async fn keeps_the_row_count_when_all_columns_are_removed() {
    let paths =
        ["id", "email", "price", "created", "opens", "customer", "items.sku", "items.quantity"];
    let orders = create_orders(GROUP_ROWS + 10);
    for format in FORMATS {
        let rows = rewrite_orders(format, &orders, remove_columns(&paths)).await.unwrap();
        assert_eq!(rows, vec![json!({"bqferry_slice": null}); orders.len()]);
        let transform = remove_columns(&paths).filter_rows(|row| get_id(row) < 7);
        assert_eq!(rewrite_orders(format, &orders, transform).await.unwrap().len(), 7);
    }
}

#[tokio::test]
async fn filters_rows_with_a_stateful_predicate() {
    // The first row group is kept whole, the second is removed, and the third is filtered.
    let is_kept = |index: usize| index < GROUP_ROWS || index > 2 * GROUP_ROWS && index % 11 < 6;
    let orders = create_orders(3 * GROUP_ROWS);
    let expected =
        (0..orders.len()).filter(|&index| is_kept(index)).map(|index| orders[index].clone());
    let expected = expected.collect_vec();
    for format in FORMATS {
        let mut next_index = 0;
        let transform = Transform::default().filter_rows(move |row| {
            assert_eq!(get_id(row), next_index as i64);
            next_index += 1;
            is_kept(next_index - 1)
        });
        let output =
            rewrite_bytes(format, &encode_orders(format, &orders), transform).await.unwrap();
        assert_eq!(decode_rows(format, &output), expected);
        // The greatest value of the third row group, which was in its dictionary and statistics.
        assert!(!contains_text(&output, "secret-email-4498"));
        let transform = Transform::default().filter_rows(|_| false);
        assert!(rewrite_orders(format, &orders[..5], transform).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn casts_values_exactly() {
    let wide = format!("-5{}", "0".repeat(37));
    let cases = [
        ("/Id", json!(i64::MIN), Cast::Double, json!(-(2_f64.powi(63)))),
        ("/Id", json!(-7), cast_to_decimal(38, 9), json!(-7_000_000_000_i64)),
        ("/Id", json!(99), cast_to_decimal(2, 0), json!(99)),
        ("/Id", json!(-120), Cast::Text, json!("-120")),
        ("/price", json!(-500_000_000), cast_to_decimal(76, 38), json!(wide)),
        ("/price", json!(-500_000_000), Cast::Text, json!("-0.5")),
        ("/price", json!(1), Cast::Text, json!("0.000000001")),
        ("/price", json!(1), cast_to_decimal(38, 9), json!(1)),
        ("/price", Value::Null, Cast::Text, Value::Null),
        ("/Email", json!("a"), Cast::Text, json!("a")),
        ("/Items/0/quantity", json!(3), Cast::Double, json!(3.0)),
    ];
    for (format, (pointer, value, cast, converted)) in FORMATS.into_iter().cartesian_product(cases)
    {
        let mut order = create_order(1);
        *order.pointer_mut(pointer).unwrap() = value;
        let transform = Transform::default().cast_column(&pointer[1..].replace("/0/", "."), cast);
        let rows = rewrite_orders(format, &[order.clone()], transform).await.unwrap();
        *order.pointer_mut(pointer).unwrap() = converted;
        assert_eq!(rows, [order], "{format:?} {pointer} {cast}");
    }
}

#[tokio::test]
async fn rejects_inexact_and_unsupported_casts() {
    let cases = [
        ("Id", (1 << 53) + 1, Cast::Double, "`id` has the value 9007199254740993, which FLOAT64"),
        ("Id", i64::MAX, Cast::Double, "`id` has the value 9223372036854775807"),
        ("Id", -100, cast_to_decimal(3, 1), "`id` has the value -100, which DECIMAL(3, 1)"),
        ("price", 1_250_000_000, cast_to_decimal(38, 1), "`price` has the value 1.25,"),
        ("price", 1, Cast::Double, "`price` has a type that cannot be cast to FLOAT64"),
        ("created", 1, Cast::Text, "`created` has a type that cannot be cast to STRING"),
        ("Id", 1, cast_to_decimal(2, 3), "cannot be cast to DECIMAL(2, 3)"),
    ];
    for (format, (name, value, cast, expected)) in FORMATS.into_iter().cartesian_product(cases) {
        let mut order = create_order(1);
        order[name] = json!(value);
        let transform = Transform::default().cast_column(name, cast);
        let error = rewrite_orders(format, &[order], transform).await.unwrap_err();
        let message = format!("{error:#}");
        assert!(error.is::<TransformError>() && !message.contains("corrupt"), "{message}");
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn filters_on_source_values_and_casts_only_kept_rows() {
    let mut orders = create_orders(4);
    orders[2]["Items"][0]["quantity"] = json!(i64::MAX);
    for format in FORMATS {
        let transform = remove_columns(&["id", "email", "price", "created", "opens", "customer"])
            .remove_columns(["items.sku"])
            .cast_column("items.quantity", Cast::Double)
            .filter_rows(|row| get_id(row) != 2);
        assert_eq!(
            rewrite_orders(format, &orders, transform).await.unwrap(),
            [
                json!({"Items": []}),
                json!({"Items": [{"quantity": 1.0}]}),
                json!({"Items": [{"quantity": 3.0}, {"quantity": 4.0}, {"quantity": null}]}),
            ]
        );
    }
}
