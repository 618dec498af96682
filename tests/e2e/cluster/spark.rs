//! deploy/spark_launcher.py, on a Spark whose two executors are processes of their own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::*;
use crate::nightly::fixtures::{daily, each, on_job, on_object, wait_until, world_with};
use crate::support::{Running, variable};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/spark_launcher.py");

/// The sandbox's Java, and its Spark's jars.
static INSTALLED: LazyLock<(PathBuf, PathBuf)> = LazyLock::new(|| {
    let script = "from sandbox.dev.layout import *; print(JAVA_HOME); print(SPARK_JARS)";
    let mut python = Command::new(variable("SANDBOX_PYTHON"));
    let printed = python.args(["-c", script]).current_dir(CHECKOUT).output().unwrap().stdout;
    String::from_utf8(printed).unwrap().lines().map(PathBuf::from).collect_tuple().unwrap()
});

/// `spark-submit` for [`SHARDS`] shards. Executors work, and log, under the world's `spark/work`.
fn submit(world: &World, tries: u32, config: &str) -> Command {
    let (java, jars) = &*INSTALLED;
    let home = world.folder.path().join("spark");
    fs::create_dir(&home).unwrap();
    for part in ["bin", "jars", "python"] {
        symlink(jars.with_file_name(part), home.join(part)).unwrap();
    }
    let frugal = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true";
    let settings = [
        "spark.ui.enabled=false".to_owned(),
        "spark.master.rest.enabled=false".to_owned(),
        "spark.eventLog.enabled=true".to_owned(),
        "spark.eventLog.compress=false".to_owned(),
        format!("spark.eventLog.dir={}", home.display()),
        format!("spark.local.dir={}", world.folder.path().display()),
        format!("spark.task.maxFailures={tries}"),
        format!("spark.driver.extraJavaOptions={frugal}"),
        format!("spark.executor.extraJavaOptions={frugal}"),
    ];
    let mut command = Command::new(home.join("bin/spark-submit"));
    command
        .current_dir(world.folder.path())
        .envs([("JAVA_HOME", java), ("SPARK_HOME", &home)])
        .envs([("SPARK_LOCAL_IP", "127.0.0.1"), ("SPARK_LOCAL_HOSTNAME", "localhost")])
        .env("SPARK_SCALA_VERSION", "2.13")
        .env("PYSPARK_PYTHON", variable("SANDBOX_PYTHON"))
        .env("AWS_ENDPOINT_URL_S3", variable("SANDBOX_S3_PROXY"))
        .arg("--master=local-cluster[2,1,1024]")
        .args(settings.map(|setting| format!("--conf={setting}")))
        .args([LAUNCHER, "--binary", env!("CARGO_BIN_EXE_bqferry"), "--config", config])
        .arg(format!("--shards={SHARDS}"));
    command
}

/// Returns once a shard runs. On a busy machine, three JVMs need longer than other waits allow.
fn start_shards(world: &World, tries: u32, config: &Path) -> Running {
    let driver = Running::start(&mut submit(world, tries, config.to_str().unwrap()));
    let has_started = (0..3000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        command_line(driver.id()).is_empty() || !descendants(driver.id(), "--shard=").is_empty()
    });
    assert!(has_started, "Spark ran no shard");
    driver
}

/// spark-submit adds the launcher's standard error to its output, so the report is the last line.
fn finish(driver: Running) -> Outcome {
    let mut outcome = driver.wait();
    let last = outcome.stdout.lines().last().unwrap_or_default();
    outcome.json = serde_json::from_str(last).unwrap_or_else(|_| panic!("{outcome:?}"));
    outcome
}

/// Empty for a process that has ended.
fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// The processes under `ancestor` that have `word` in their command line.
fn descendants(ancestor: u32, word: &str) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{ancestor}/task")).into_iter().flatten().flatten();
    let listed =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children = listed.collect::<String>().split_whitespace().flat_map(str::parse).collect_vec();
    let matching = |child: u32| {
        let own = command_line(child).contains(word).then_some(child);
        own.into_iter().chain(descendants(child, word))
    };
    children.into_iter().flat_map(matching).collect()
}

fn kill(pid: u32) {
    let killed = Command::new("sh").args(["-c", &format!("kill -KILL {pid}")]).status();
    assert!(killed.unwrap().success());
}

fn logs_under(folder: &Path) -> String {
    let read = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => logs_under(&entry.path()),
        _ => fs::read_to_string(entry.path()).unwrap_or_default(),
    };
    fs::read_dir(folder).unwrap().flatten().map(read).collect()
}

#[test]
fn a_shard_whose_executor_is_killed_is_run_again_and_the_replica_is_whole() {
    let world = world_with(&month("t"));
    let config = world.config("t", json!({}));
    let stuck = on_job(&world, "20240115", json!({"action": "job-running"}));
    let driver = start_shards(&world, 4, &config);
    stuck.wait_until_fired();

    let owns_the_day = |index: &usize| {
        let plan = world.bqferry(&["plan", "--force", &flag(*index)], &config).succeeds();
        plan["copy"].to_string().contains("2024-01-15")
    };
    let index = (0..SHARDS).find(owns_the_day).unwrap();
    let shard = descendants(driver.id(), &flag(index))[0];
    let executors = descendants(driver.id(), "CoarseGrainedExecutorBackend");
    kill(executors.into_iter().find(|&pid| descendants(pid, "").contains(&shard)).unwrap());
    wait_until("the shard's process has ended", || command_line(shard).is_empty());

    let outcome = finish(driver);
    let table = outcome.succeeds();
    let done = ["partitions_copied", "partitions_skipped"].map(|n| table[n].as_u64().unwrap());
    assert_eq!((done[0] + done[1], &table["status"]), (DAYS, &json!("replicated")));
    assert_eq!(outcome.json["shards"][index]["attempts"], 2);
    let alone = world.run(&config);
    for (merged, own) in [(&outcome.json, &alone.json), (&table, &alone.succeeds())] {
        let mut lost = own.as_object().unwrap().keys().filter(|key| merged.get(key).is_none());
        assert_eq!(lost.join(", "), "", "fields of `run` that the launcher leaves out");
    }
    assert!(
        world.jobs("extract").iter().all(|job| job["state"] == "DONE"),
        "a job was left running"
    );
    assert_eq!(world.trino("SELECT * FROM t ORDER BY id"), month_rows());
}

#[test]
fn files_arguments_and_secrets_arrive_as_they_are_and_a_failed_table_sets_the_status() {
    let (secret, note) = ("hunter2-of-the-lake", r#"a b; $(touch x) `id` 'é' "--shard=9" *"#);
    let world = world_with(&[daily("t"), "CREATE VIEW v AS SELECT * FROM src.t".into()].concat());
    let noted =
        json!({"transform-options": {"table-properties": {"note": "${note}", "word": "${WORD}"}}});
    let entries =
        [world.entry("t", noted), world.entry("v", json!({})), world.entry("no", json!({}))];
    let first = world.config_of(&entries, json!({}));
    // A file of the same name, which names a third by a relative path.
    let folder = world.folder.path().join("more settings");
    let (second, site) = (folder.join(first.file_name().unwrap()), folder.join("hive-site.xml"));
    fs::create_dir(&folder).unwrap();
    fs::write(&second, "replica-catalog: {site-xml: [hive-site.xml]}").unwrap();
    fs::write(&site, "<configuration/>").unwrap();

    let mut command = submit(&world, 4, &format!("{},{}", first.display(), second.display()));
    command.arg("--ship").arg(site).args(["--pass-env", "WORD", "--max-cost", "18.75", "-v"]);
    let outcome = finish(Running::start(command.env("WORD", secret).arg(format!("--note={note}"))));
    assert_eq!(outcome.code, Some(254), "{outcome:?}");
    assert_eq!(each(&outcome, "status"), json!(["replicated", "replicated", "failed"]));
    assert_eq!(each(&outcome, "partitions_copied"), json!([3, 1, 0]));
    assert_eq!(outcome.json["tables"][2]["error"].as_str().unwrap().lines().count(), 1);
    assert_eq!(world.trino(r#"SELECT note, word FROM "t$properties""#), json!([[note, secret]]));

    // A third of $18.75 buys one TiB, of which each of a process's queries gets a part.
    let limit =
        |job: &Value| job["configuration"]["query"]["maximumBytesBilled"].as_str()?.parse().ok();
    let most: u64 = world.jobs("query").iter().filter_map(limit).max().unwrap();
    assert_eq!(most, (1 << 40) / 8);
    let logs =
        [logs_under(&world.folder.path().join("spark")), outcome.stdout, outcome.stderr].concat();
    assert!(
        logs.contains("shard 2: ")
            && logs.contains("SparkListenerTaskEnd")
            && !logs.contains(secret)
    );
}

#[test]
fn a_shard_that_is_killed_on_its_last_try_fails_the_report_and_spares_the_others() {
    let world = world_with(&month("t"));
    let config = world.config("t", json!({}));
    let stuck =
        on_object(&world, "PUT", "/runs/", json!({"times": 2, "action": "delay", "seconds": 3600}));
    let driver = start_shards(&world, 1, &config);
    wait_until("both executors are at work", || stuck.fired() == 2);
    descendants(driver.id(), "--shard=").into_iter().for_each(kill);

    let outcome = finish(driver);
    outcome.fails_with(&["bqferry ended with status -9"]);
    let table = &outcome.json["tables"][0];
    assert_eq!(table["status"], "failed");
    assert_eq!(world.trino("SELECT count(*) FROM t"), json!([[table["partitions_copied"]]]));
}

#[test]
fn when_spark_gives_up_the_report_fails_and_keeps_what_finished_shards_did() {
    let world = world_with(&month("t"));
    let config = world.config("t", json!({}));
    // The third shard starts when another has finished.
    let third = json!({"skip": 2, "action": "delay", "seconds": 3600});
    let stuck = on_object(&world, "PUT", "/runs/", third);
    let driver = start_shards(&world, 1, &config);
    stuck.wait_until_fired();
    descendants(driver.id(), "CoarseGrainedExecutorBackend").into_iter().for_each(kill);

    let outcome = finish(driver);
    outcome.fails_with(&["Spark gave up"]);
    let table = &outcome.json["tables"][0];
    assert!(
        table["status"] == "failed" && table["partitions_copied"].as_u64() > Some(0),
        "{table}"
    );
}

#[test]
fn a_wrong_command_line_is_refused_before_spark_starts() {
    let world = World::new();
    let config = world.config("t", json!({}));
    for (arguments, words) in [
        (["--shards", "0"], "at least 1"),
        (["--shard", "0/2"], "no --shard"),
        (["--binary", "nowhere"], "nowhere is not a file"),
        (["--config", "absent.yml"], "cannot read absent.yml"),
        (["--max-cost", "nan"], "invalid dollars value"),
        (["--pass-env", "KEY=hunter2"], "--pass-env KEY: export it"),
    ] {
        let mut command = Command::new(variable("SANDBOX_PYTHON"));
        command.args([LAUNCHER, "--shards=2", "--binary", env!("CARGO_BIN_EXE_bqferry")]);
        let outcome = Running::start(command.arg("--config").arg(&config).args(arguments)).wait();
        outcome.fails_with(&[words]);
        assert_eq!(outcome.json["tables"], json!([]));
    }
}
