//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use jiff::civil::Date;

use super::load::LoadArguments;
use crate::plan::shard::Shard;
use crate::table::name::TableRef;

const AFTER_HELP: &str = "\
Any configuration key can be set as --some.key=value.
Exit status: 0 when every table succeeded, 254 when some failed, 255 when all failed or the configuration is wrong.";

const GLOBAL_FLAGS: [&str; 3] = ["--json", "--verbose", "-v"];

const FIRST_STEPS: &str = "\
To try it on one table:
  bqferry copy PROJECT.DATASET.TABLE s3://BUCKET/PATH --metastore thrift://HOST:9083 --plan
With a configuration file, in this order:
  bqferry check|plan|run|verify --config FILE
Circus Train's `bqferry --config=FILE[,FILE] [--modules=...]` is `run`.";

const VERIFY_HELP: &str = "\
Exit status: 0 when every table matches, 254 when some differ or cannot be compared, 255 when none matches.";

const CHECK_HELP: &str = "\
It scans no data, and removes the one small object that it writes to each table's location.
Exit status: 0 when no check failed, otherwise 255.";

/// Replicates BigQuery tables to Hive-metastore tables on S3.
#[derive(Debug, Parser)]
#[command(name = "bqferry", version, after_help = format!("{FIRST_STEPS}\n\n{AFTER_HELP}"), arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Write one JSON document to standard output
    #[arg(long, global = true)]
    pub json: bool,

    /// Log each query and retry
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Copy what has changed, then delete what has been unused for long enough
    #[command(after_help = AFTER_HELP)]
    Run {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        work: WorkFlags,
        /// As in Circus Train: what to do, and the active profiles [default: replication,housekeeping]
        #[arg(long, value_delimiter = ',', value_name = "MODULE", ignore_case = true)]
        modules: Vec<Module>,
    },
    /// Show what `run` would do and cost; writes nothing and scans no data
    #[command(after_help = AFTER_HELP)]
    Plan {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        work: WorkFlags,
    },
    /// Replicate one table, with no configuration file
    #[command(after_help = AFTER_HELP)]
    Copy(Box<Copy>),
    /// Load a Hive table, files or a stream of records into BigQuery
    #[command(after_help = AFTER_HELP)]
    Load(Box<LoadArguments>),
    /// Delete replaced data whose grace period is over, and the leavings of crashed runs
    Housekeep {
        #[command(flatten)]
        tables: Tables,
        /// Only show what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Compare replicas with their sources, and fail on any difference; changes nothing
    #[command(after_help = VERIFY_HELP)]
    Verify {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        days: Days,
        #[command(flatten)]
        spending: Spending,
        /// Also compare every value; this reads every file and is billed one scan of the source
        #[arg(long)]
        deep: bool,
    },
    /// Test credentials, permissions, buckets and the catalog, with a remedy for each failure
    #[command(after_help = CHECK_HELP)]
    Check {
        #[command(flatten)]
        tables: Tables,
    },
    /// Print a script that makes a shell complete bqferry's commands and flags
    #[command(after_help = "For bash: source <(bqferry completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Module {
    Replication,
    Housekeeping,
}

#[derive(Debug, Default, Args)]
pub struct Tables {
    /// YAML files; later ones override earlier ones
    #[arg(long, required = true, value_delimiter = ',', value_name = "FILE")]
    pub config: Vec<PathBuf>,

    /// Only tables whose source or replica matches, as TABLE or DATASET.TABLE; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub table: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Days {
    /// Only partitions from this day on (YYYY-MM-DD, UTC)
    #[arg(long, value_name = "DAY")]
    pub from: Option<Date>,

    /// Only partitions up to and including this day
    #[arg(long, value_name = "DAY")]
    pub to: Option<Date>,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Spending {
    /// The most that queries may cost, in dollars [default: 100]
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub max_cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct WorkFlags {
    #[command(flatten)]
    pub days: Days,

    #[command(flatten)]
    pub spending: Spending,

    /// Copy even what has not changed
    #[arg(long)]
    pub force: bool,

    /// Replace everything in the replica, even its keys, types or source, with what the source has now
    #[arg(long)]
    pub start_over: bool,

    /// Keep, as archives, the partitions that the source lacks now
    #[arg(long)]
    pub archive_missing: bool,

    /// Go ahead where a run would stop to protect rows that only the replica has
    #[arg(long)]
    pub allow_data_loss: bool,

    /// Do only the I-th of N shares of the work, counting from 0; start one process for each
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

#[derive(Debug, Args)]
pub struct Copy {
    /// The BigQuery table; PREFIX_YYYYMMDD for date shards
    #[arg(value_name = "PROJECT.DATASET.TABLE")]
    pub source: TableRef,

    /// Where the replica's files go: s3://BUCKET/PATH, gs://BUCKET/PATH or file:///PATH
    pub location: String,

    /// The catalog: thrift://HOST:9083, glue://REGION, or an Iceberg REST catalog's https://HOST/PATH
    #[arg(long, value_name = "URI")]
    pub metastore: String,

    /// The warehouse in a REST catalog, whose credentials are --replica-catalog.rest-catalog.KEY=VALUE
    #[arg(long)]
    pub warehouse: Option<String>,

    /// The replica's name [default: the source's]
    #[arg(long = "as", value_name = "DB.TABLE", value_parser = replica_name)]
    pub replica: Option<(String, String)>,

    /// Partition keys: columns, `EXPRESSION AS name` or `none` [default: the source's partitioning]
    #[arg(long, value_name = "KEYS")]
    pub partition_by: Vec<String>,

    /// A GoogleSQL predicate that chooses partitions and filters rows
    #[arg(long, visible_alias = "filter", value_name = "SQL")]
    pub partition_filter: Option<String>,

    /// Only these columns, separated by commas
    #[arg(long, value_name = "NAMES")]
    pub columns: Option<String>,

    /// All but these columns, separated by commas
    #[arg(long, value_name = "NAMES")]
    pub exclude_columns: Option<String>,

    /// parquet or avro for a Hive table, iceberg for an Iceberg table [default: parquet; iceberg in a REST catalog]
    #[arg(long)]
    pub format: Option<String>,

    /// extract, which is free, or stream, which needs no staging bucket [default: extract]
    #[arg(long, value_name = "ROUTE")]
    pub transfer: Option<String>,

    /// The project that pays [default: the source's]
    #[arg(long, value_name = "PROJECT")]
    pub billing_project: Option<String>,

    /// Where extracts are staged [default: a private bucket that bqferry makes]
    #[arg(long, value_name = "gs://BUCKET/PATH")]
    pub staging_location: Option<String>,

    /// Show what would be done and its cost, and do nothing
    #[arg(long)]
    pub plan: bool,

    #[command(flatten)]
    pub work: WorkFlags,
}

impl Copy {
    /// The configuration that the arguments stand for.
    pub fn settings(&self) -> Vec<(String, String)> {
        let (database, table) = self.replica.clone().unzip();
        let catalog = match self.metastore.to_ascii_lowercase().starts_with("http") {
            true => "replica-catalog.rest-catalog.uri",
            false => "replica-catalog.hive-metastore-uris",
        };
        let catalogs = [
            (
                "source-catalog.hive-metastore-uris",
                Some(format!("bigquery://{}", self.source.project_id)),
            ),
            ("source-catalog.billing-project", self.billing_project.clone()),
            ("source-catalog.staging-location", self.staging_location.clone()),
            (catalog, Some(self.metastore.clone())),
            ("replica-catalog.rest-catalog.warehouse", self.warehouse.clone()),
        ];
        let entry = [
            ("source-table.database-name", Some(self.source.dataset_id.clone())),
            ("source-table.table-name", Some(self.source.table_id.clone())),
            ("source-table.partition-filter", self.partition_filter.clone()),
            ("source-table.columns", self.columns.clone()),
            ("source-table.exclude-columns", self.exclude_columns.clone()),
            ("replica-table.database-name", database),
            ("replica-table.table-name", table),
            ("replica-table.table-location", Some(self.location.clone())),
            (
                "replica-table.partition-by",
                (!self.partition_by.is_empty()).then(|| self.partition_by.join(",")),
            ),
            ("replica-table.format", self.format.clone()),
            ("transfer", self.transfer.clone()),
        ];
        let entry = entry.map(|(key, value)| (format!("table-replications[0].{key}"), value));
        let all = catalogs.map(|(key, value)| (key.to_owned(), value)).into_iter().chain(entry);
        all.filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text
        .trim_start_matches('$')
        .parse::<f64>()
        .ok()
        .filter(|amount| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| "write an amount of dollars, such as 25 or 0.5".to_owned())
}

fn replica_name(text: &str) -> Result<(String, String), String> {
    text.split_once('.')
        .map(|(database, table)| (database.into(), table.into()))
        .ok_or_else(|| "write DATABASE.TABLE".to_owned())
}

fn flag_names() -> Vec<String> {
    let command = Cli::command();
    let flags = command.get_subcommands().chain([&command]).flat_map(clap::Command::get_arguments);
    flags.filter_map(clap::Arg::get_long_and_visible_aliases).flatten().map(Into::into).collect()
}

/// The flag that `key`, which was taken for a setting, may be a slip for.
pub fn resembling_flag(key: &str) -> Option<String> {
    let scored = flag_names().into_iter().map(|flag| (strsim::osa_distance(key, &flag), flag));
    scored
        .min()
        .filter(|(distance, _)| *distance <= (key.len() / 3).clamp(1, 3))
        .map(|(_, flag)| flag)
}

/// Parses `arguments`, and gives the `--some.key=value` among them apart.
pub fn parse(
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Cli, Vec<(String, String)>), clap::Error> {
    let known = flag_names();
    let is_flag = |name: &str| known.iter().any(|flag| flag == name);
    let (mut flags, mut settings) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument.to_str().and_then(|text| text.strip_prefix("--")?.split_once('=')) {
            Some((key, value)) if !is_flag(key) => {
                settings.push((key.to_owned(), value.to_owned()))
            }
            _ => flags.push(argument),
        }
    }
    // Circus Train has no subcommands.
    let first_word =
        flags.iter().skip(1).find(|flag| !GLOBAL_FLAGS.iter().any(|global| flag == global));
    let has_command = first_word.is_none_or(|word| !word.to_string_lossy().starts_with('-'));
    if !has_command && flags.iter().any(|flag| flag.to_string_lossy().starts_with("--config")) {
        flags.insert(1, "run".into());
    }
    Ok((Cli::try_parse_from(flags)?, settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn circus_trains_command_line_is_a_run() {
        let typed = ["bqferry", "--config=a.yml,b.yml", "--modules=replication", "--a.b[0].c=x=y"];
        let (cli, settings) = parse(typed.map(OsString::from)).unwrap();
        let Command::Run { tables, modules, .. } = cli.command else { panic!("not a run") };
        assert_eq!(
            (tables.config, modules),
            (vec!["a.yml".into(), "b.yml".into()], vec![Module::Replication])
        );
        assert_eq!(settings, [("a.b[0].c".to_owned(), "x=y".to_owned())]);
    }
}
