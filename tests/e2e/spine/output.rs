//! What a run tells people and programs.

use serde_json::json;

use super::helpers::*;
use crate::support::{Running, variable};

#[test]
pub fn one_failed_table_affects_no_other_and_shows_in_the_status_and_the_json() {
    let world = world_with(&["good"]);
    let outcome = run(&world, &["absent", "good"]);
    assert_eq!((outcome.code, ids(&world, "good")), (Some(254), json!([1, 2])));
    let id = &world.id;
    let size = world
        .s3
        .list(&format!("good/{}", text(&outcome.json["run_id"])))
        .into_values()
        .sum::<i64>();
    for (field, values) in [
        ("source", json!([format!("{id}.src.absent"), format!("{id}.src.good")])),
        ("replica", json!([format!("{id}.absent"), format!("{id}.good")])),
        ("status", json!(["failed", "replicated"])),
        ("partitions_copied", json!([0, 1])),
        ("rows", json!([0, 2])),
        ("bytes_copied", json!([0, size])),
        ("bytes_billed", json!([0, 0])),
    ] {
        assert_eq!(each(&outcome, field), values, "{field}");
    }
    assert_eq!(outcome.json["tables"][1].get("error"), Some(&json!(null)));
    assert_eq!(run(&world, &["good"]).succeeds()["status"], "unchanged");
    run(&world, &["absent"]).fails_with(&["Not found"]);
}

#[test]
pub fn without_a_terminal_there_are_plain_lines_and_a_closing_table() {
    let world = world_with(&["good"]);
    let config = config(&world, &["good", "absent"], json!({}));
    let outcome = Running::start(world.command().arg("run").arg("--config").arg(config)).wait();
    let id = &world.id;
    let closing = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &closing,
        &[
            "SOURCE REPLICA STATUS COPIED SKIPPED DROPPED ARCHIVED ROWS SIZE BILLED",
            &format!("{id}.src.good {id}.good replicated 1 0 0 0 2 "),
            &format!("{id}.src.absent {id}.absent failed 0 0 0 0 0 "),
            &format!("{id}.absent failed: BigQuery says: Not found"),
        ],
    );
    assert_has(&outcome.stderr, &["good: 1 partition to copy\n", "good: published 1 of 1 (2 rows"]);
    assert!(!format!("{}{}", outcome.stdout, outcome.stderr).contains(['\x1b', '\r']));
}

#[test]
pub fn on_a_terminal_there_are_bars() {
    const ON_A_TERMINAL: &str = "
import os, pty, sys
os.environ['TERM'] = 'xterm'
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let world = world_with(&["t"]);
    let _slow = extract_fault(&world, "t", json!({"action": "job-running", "polls": 5}));
    let config = config(&world, &["t"], json!({}));
    let arguments = [env!("CARGO_BIN_EXE_bqferry"), "run", "--config", config.to_str().unwrap()];
    let screen = python(&world, ON_A_TERMINAL, &arguments).stdout;
    assert_has(&screen, &["0/1 tables", "] 0/1", "\x1b[2K", "replicated"]);
    assert!(!screen.contains("to copy"), "{screen}");
}

#[test]
pub fn no_credential_reaches_a_verbose_log() {
    let world = world_with(&["t"]);
    let key = world.folder.path().join("key.json");
    std::fs::write(&key, r#"{"type": "service_account", "private_key": "google-secret"}"#).unwrap();
    let config = config(
        &world,
        &["t"],
        json!({"gcp-security": {"credential-provider": key}, "password": "file-secret"}),
    );
    let _retried = upload_fault(&world, json!({"action": "error", "times": 2}));
    let secret = variable("AWS_SECRET_ACCESS_KEY");
    for (token, code) in [("session-secret", 255), ("", 0)] {
        let mut command = world.command();
        command.args(["run", "--verbose", "--json", "--config"]).arg(&config);
        let outcome =
            Running::start(command.env("RUST_LOG", "trace").env("AWS_SESSION_TOKEN", token)).wait();
        let all = format!("{}{}", outcome.stdout, outcome.stderr);
        assert_eq!(outcome.code, Some(code), "{all}");
        assert!(code != 0 || all.contains("trying again"), "{all}");
        for word in
            [&secret, "google-secret", "file-secret", "session-secret", "Signature=", "Bearer"]
        {
            assert!(!all.contains(word), "`{word}` in {all}");
        }
    }
}
