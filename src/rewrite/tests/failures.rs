//! Corrupt files, store failures and cancellation.

use super::*;
use crate::bigquery::Interrupted;

#[tokio::test]
async fn reports_corrupt_files() {
    for format in FORMATS {
        let valid = encode_orders(format, &create_orders(GROUP_ROWS + 1));
        let mut overwritten = valid.clone();
        overwritten[valid.len() / 4..valid.len() / 2].fill(0xff);
        for input in [&[][..], b"not a data file", &valid[..valid.len() - 1], &overwritten] {
            let transform = Transform::default().filter_rows(|_| true);
            let error = rewrite_bytes(format, input, transform).await.unwrap_err();
            assert!(error.to_string().ends_with("is corrupt"), "{error:#}");
        }
    }
}

#[tokio::test]
async fn distinguishes_store_failures_from_corruption() {
    for format in FORMATS {
        let (fixture, stop) = (Fixture::new(), CancellationToken::new());
        let (store, object) = fixture.store_file(&encode_orders(format, &create_orders(10)));
        let get_error = async |location| {
            let source = (store.clone(), object.clone());
            let result =
                rewrite_file(source, (store.clone(), &location), format, Arc::default(), &stop);
            format!("{:#}", result.await.unwrap_err())
        };
        let below_a_file = format!("file:///{}/output", object.key).parse().unwrap();
        let message = get_error(below_a_file).await;
        assert!(
            message.starts_with("cannot write file:") && !message.contains("corrupt"),
            "{message}"
        );

        std::fs::remove_file(format!("/{}", object.key)).unwrap();
        let message = get_error(fixture.create_location()).await;
        assert!(message.starts_with("cannot read") && !message.contains("corrupt"), "{message}");
        assert_eq!(fixture.count_files(), 0);
    }
}

#[tokio::test]
async fn cancellation_stops_decoding_and_stores_nothing() {
    for format in FORMATS {
        let (fixture, stop) = (Fixture::new(), CancellationToken::new());
        let source = fixture.store_file(&encode_orders(format, &create_orders(GROUP_ROWS + 10)));
        let (token, (sender, visited_ids)) = (stop.clone(), std::sync::mpsc::channel());
        let transform = Transform::default().filter_rows(move |row| {
            sender.send(get_id(row)).unwrap();
            if get_id(row) == GROUP_ROWS as i64 {
                token.cancel();
            }
            true
        });
        let location = fixture.create_location();
        let result = rewrite_file(
            source,
            (Arc::new(LocalFiles), &location),
            format,
            transform.into(),
            &stop,
        );
        assert!(result.await.unwrap_err().is::<Interrupted>());
        assert_eq!(visited_ids.try_iter().last(), Some(GROUP_ROWS as i64));
        assert_eq!(fixture.count_files(), 1);
    }
}
