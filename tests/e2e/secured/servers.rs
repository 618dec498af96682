//! The servers of sandbox/secured, which all tests share, and a table to replicate through them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{Outcome, Running, World, variable};

/// They stop when this process ends, since that closes their input.
static SERVERS: LazyLock<(Child, Value)> = LazyLock::new(|| {
    let mut child = Command::new(variable("SANDBOX_PYTHON"))
        .args(["-m", "sandbox.secured"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    (child, serde_json::from_str(&line).expect("the secured servers did not start"))
});

pub fn servers() -> &'static Value {
    &SERVERS.1
}

pub fn port(listener: &str) -> u16 {
    servers()["listeners"][listener].as_u64().unwrap().try_into().unwrap()
}

pub fn uri(port: u16) -> String {
    format!("thrift://localhost:{port}")
}

/// The path of a key, certificate or log of the servers.
pub fn file(name: &str) -> String {
    format!("{}/{name}", servers()["folder"].as_str().unwrap())
}

/// A `replica-catalog` section.
pub fn catalog(listener: &str, properties: &[&[(&str, &str)]]) -> Value {
    let properties: Value = properties.concat().into_iter().collect();
    json!({"hive-metastore-uris": uri(port(listener)), "configuration-properties": properties})
}

pub const FRAMED: &[(&str, &str)] = &[("hive.metastore.thrift.framed.transport.enabled", "true")];
pub const TLS: &[(&str, &str)] = &[("hive.metastore.use.SSL", "true")];
pub const KERBEROS: &[(&str, &str)] = &[
    ("hive.metastore.sasl.enabled", "true"),
    ("hive.metastore.kerberos.principal", "hive/_HOST@SANDBOX.TEST"),
];

/// A world whose source has the table `t`.
pub struct Trial(pub World);

impl Trial {
    pub fn new() -> Self {
        let world = World::new();
        world.sql(
            "CREATE TABLE t (id INT64, day DATE) PARTITION BY day; \
             INSERT t VALUES (1, '2024-01-01'), (2, '2024-01-02')",
        );
        Self(world)
    }

    /// Replicates `t` as `replica`.
    pub fn run_with(&self, replica: &str, catalog: Value, variables: &[(&str, &str)]) -> Outcome {
        let world = &self.0;
        let location = format!("s3://{}/{replica}", world.id);
        let target = json!({"replica-table": {"table-name": replica, "table-location": location}});
        let config =
            world.config_of(&[world.entry("t", target)], json!({"replica-catalog": catalog}));
        self.start(&config, variables).wait()
    }

    /// The system trusts the servers' issuer, and bob has run kinit.
    pub fn start(&self, config: &Path, variables: &[(&str, &str)]) -> Running {
        let mut command = self.0.command();
        command
            .env("KRB5_CONFIG", file("krb5.conf"))
            .env("KRB5CCNAME", file("bob.cache"))
            .env("KRB5_CLIENT_KTNAME", file("absent"))
            .env("LD_LIBRARY_PATH", servers()["libraries"].as_str().unwrap())
            .env("SSL_CERT_FILE", file("ca.pem"))
            .env_remove("SSL_CERT_DIR")
            .env("HADOOP_USER_NAME", "carol")
            .envs(variables.iter().copied());
        Running::start(command.args(["run", "--json", "--config"]).arg(config))
    }

    pub fn run(&self, replica: &str, catalog: Value) -> Outcome {
        self.run_with(replica, catalog, &[])
    }

    #[track_caller]
    pub fn assert_readable(&self, replicas: &[&str]) {
        let selects = replicas.iter().map(|replica| format!("SELECT * FROM {replica}"));
        let all = selects.collect::<Vec<_>>().join(" UNION ALL ");
        let count = replicas.len();
        assert_eq!(
            self.0
                .trino(&format!("SELECT id, day, count(*) FROM ({all}) GROUP BY 1, 2 ORDER BY 1")),
            json!([[1, "2024-01-01", count], [2, "2024-01-02", count]])
        );
    }

    /// "LISTENER USER" for each table that was created here, in order.
    pub fn creators(&self) -> Vec<String> {
        let log = std::fs::read_to_string(file("calls.log")).unwrap();
        let ours = log.lines().filter(|line| line.contains(&self.0.id));
        ours.filter_map(|line| Some(line.split_once(" create_table ")?.0.to_owned())).collect()
    }

    /// Each `replica-catalog` fails with its words, before BigQuery has done any work.
    #[track_caller]
    pub fn assert_refused(&self, cases: Vec<(Value, &[&str])>) {
        std::thread::scope(|scope| {
            for (catalog, words) in cases {
                scope.spawn(move || self.run("t", catalog).fails_with(words));
            }
        });
        assert_eq!(self.0.jobs("extract").len(), 0);
    }
}
