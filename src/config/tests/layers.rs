//! Several files, profiles, the environment, the command line and placeholders.

use super::*;

#[test]
fn a_later_file_changes_entries_by_index_and_replaces_lists_of_values() {
    let earlier =
        format!("{BASE}  source-table.columns: [x, y]\n  source-table.partition-limit: 5");
    let later =
        "table-replications:\n- source-table: {table-name: t, columns: [a], partition-limit: ~}";
    let table = first(&inputs(&[&earlier, later]));
    assert_eq!(table.source.to_string(), "p.Sales.t");
    assert_eq!(table.options.columns, ColumnChoice::Only(vec!["a".into()]));
    assert_eq!(table.options.partition_limit, None);
}

#[test]
fn an_index_on_the_command_line_changes_one_item() {
    for written in ["[x, y]", "x, y"] {
        let mut inputs = with(&format!("  source-table.columns: {written}"));
        inputs.overrides = owned(&[("table-replications[0].source-table.columns[1]", "b")]);
        assert_eq!(
            first(&inputs).options.columns,
            ColumnChoice::Only(vec!["x".into(), "b".into()])
        );
    }
}

#[test]
fn the_command_line_beats_the_environment_which_beats_files() {
    let mut inputs = with("concurrency: {tables: 1, queries: 1, copies: 1}");
    inputs.environment = owned(&[
        ("CONCURRENCY_TABLES", "2"),
        ("CONCURRENCY_QUERIES", "2"),
        ("REQUEST_TIMEOUT", "x"),
    ]);
    inputs.overrides = owned(&[("concurrency.tables", "9"), ("concurrency.tables", "3")]);
    let Loaded { config, notes } = load(&inputs).unwrap();
    let Concurrency { tables, queries, copies, .. } = config.concurrency;
    assert_eq!((tables, queries, copies), (3, 2, 1));
    assert_eq!(
        notes[0],
        "environment variable CONCURRENCY_QUERIES: concurrency.queries: overrides the files"
    );
}

#[test]
fn the_command_line_alone_is_enough() {
    let mut inputs = inputs(&[]);
    assert_refused(&inputs, "command line: source-catalog.hive-metastore-uris: missing");
    inputs.overrides = owned(&[
        ("source-catalog.hive-metastore-uris", "bigquery://example.com:p"),
        ("replica-catalog.hive-metastore-uris", "thrift://h"),
        ("table-replications[0].source-table.database-name", "d"),
        ("table-replications[0].source-table.table-name", "t"),
        ("table-replications[0].replica-table.table-location", "s3a://b/t"),
        ("table-replications[0].replica-table.partition-by[0]", "f(a, b) AS c"),
        ("transform-options.table-properties[a.b]", "1"),
        ("transform-options.table-properties.c.D_e", "2"),
    ]);
    let table = first(&inputs);
    assert_eq!(table.source.to_string(), "example.com:p.d.t");
    assert_eq!(table.options.partition_by, PartitionBy::Keys(vec!["f(a, b) AS c".into()]));
    assert_eq!(table.options.table_properties, owned(&[("a.b", "1"), ("c.D_e", "2")]));
}

#[test]
fn profiles_select_documents() {
    let cases: [(&str, &[&str], usize); _] = [
        ("replication", &[], 2),
        ("replication", &["housekeeping"], 1),
        ("prod", &[], 1),
        ("test, prod", &["replication", "prod"], 2),
        ("[test, prod]", &["prod"], 2),
        ("'!prod'", &["prod"], 1),
        ("'!prod'", &[], 2),
    ];
    for (profiles, active, expected) in cases {
        let file = format!(
            "spring:\n  profiles: {profiles}\nconcurrency.tables: 2\n---\n{BASE}concurrency.tables: 1"
        );
        let inputs = Inputs {
            profiles: active.iter().map(|name| name.to_string()).collect(),
            ..inputs(&[&file])
        };
        assert_eq!(config(&inputs).concurrency.tables, expected, "{profiles} under {active:?}");
    }
}

#[test]
fn placeholders_are_filled_from_keys_and_the_environment() {
    let cases = [
        ("${FROM_ENV}", "", "env"),
        ("${from.env}", "", "env"),
        ("${FROM_ENV}", "FROM_ENV: file", "env"),
        ("${user}", "user: file", "file"),
        ("${my.baseName}-x", "my: {base-name: '${FROM_ENV}'}", "env-x"),
        ("${absent:a:b}", "", "a:b"),
        ("${absent:${also-absent:${FROM_ENV}}}", "", "env"),
        ("${table-replications[0].source-table.table-name}", "", "Orders"),
        ("${user.home}/key.json", "", "/home/me/key.json"),
    ];
    for (written, more, expected) in cases {
        let mut inputs = with(&format!("gcp-security.credential-provider: {written}\n{more}"));
        inputs.environment = owned(&[("FROM_ENV", "env"), ("USER", "me"), ("HOME", "/home/me")]);
        assert_eq!(config(&inputs).source.credentials_file, Some(expected.into()), "{written}");
    }
}

#[test]
fn placeholders_that_cannot_be_filled_are_refused() {
    let doubling: String =
        (0..40).map(|n| format!("k{n}: ${{k{0}:}}${{k{0}:}}\n", n + 1)).collect();
    let cases = [
        ("${absent}", "", "`${absent}` is neither a key nor an environment variable"),
        ("${a}", "a: ${b}\nb: ${a}", "placeholders refer to one another (a -> b -> a)"),
        ("${a", "", "a `${` is never closed"),
        ("${k0}", &doubling, "more than 200 placeholders"),
    ];
    for (written, more, problem) in cases {
        let inputs = with(&format!("request-timeout: {written}\n{more}"));
        assert_refused(&inputs, &format!("a.yml:6: request-timeout: {problem}"));
    }
}
