//! Standard output that cannot be written.

use std::process::Stdio;

use serde_json::json;

use crate::spine::helpers::{assert_has, config, world_with};

#[cfg(target_os = "linux")]
#[test]
fn full_device_fails_every_command() {
    let world = world_with(&["t"]);
    let config = config(&world, &["t"], json!({})).display().to_string();
    let csv = world.folder.path().join("rows.csv");
    std::fs::write(&csv, "id\n1\n").unwrap();
    let (csv, destination) = (csv.display().to_string(), format!("{}.src.loaded", world.id));
    let commands: [&[&str]; _] = [
        &["run", "--config", &config],
        &["plan", "--config", &config, "--json"],
        &["verify", "--config", &config, "--deep"],
        &["housekeep", "--config", &config],
        &["check", "--config", &config],
        &["load", &csv, &destination],
        &["completions", "bash"],
        &["--help"],
    ];
    for arguments in commands {
        let full_device = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = world.command().args(arguments).stdout(full_device).output().unwrap();
        assert_eq!(output.status.code(), Some(255), "{arguments:?}");
        assert_has(&String::from_utf8_lossy(&output.stderr), &["cannot write to standard output"]);
    }
}

#[test]
fn closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_bqferry"));
    let status = command.args(["completions", "bash"]).stdout(Stdio::from(writer)).status();
    assert_eq!(status.unwrap().code(), Some(0));
}
