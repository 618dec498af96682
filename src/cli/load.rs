//! The `load` command: its own arguments, and its report.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::arguments::Spending;
use super::output::{Output, bytes, dollars, failures, number, table, word};
use crate::config;
use crate::config::loads::{Load, LoadOptions};
use crate::load::{Loader, Report};
use crate::table::name::TableRef;

#[derive(Debug, Args)]
pub struct LoadArguments {
    /// hive:DB.TABLE; a file, a folder or a quoted glob, local or in s3:// or gs://; or `-`
    #[arg(requires = "destination", required_unless_present = "config")]
    source: Option<String>,

    /// The BigQuery table, or one partition of it, as in 'p.d.t$20240101'
    #[arg(value_name = "PROJECT.DATASET.TABLE")]
    destination: Option<TableRef>,

    /// YAML files for the catalog, credentials and staging; without SOURCE, their `table-loads` run
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    config: Vec<PathBuf>,

    /// The catalog of a hive: source: thrift://HOST:9083 or glue://REGION
    #[arg(long, value_name = "URI")]
    metastore: Option<String>,

    /// The project that pays [default: the table's]
    #[arg(long, value_name = "PROJECT")]
    billing_project: Option<String>,

    /// Where files are staged [default: a private bucket that bqferry makes]
    #[arg(long, value_name = "gs://BUCKET/PATH")]
    staging_location: Option<String>,

    #[command(flatten)]
    spending: Spending,

    #[command(flatten)]
    options: LoadOptions,
}

/// For each load, whether it failed.
pub async fn execute(
    arguments: LoadArguments,
    settings: Vec<(String, String)>,
    output: Output,
) -> Result<Vec<bool>> {
    let flags = [
        ("replica-catalog.hive-metastore-uris", arguments.metastore),
        ("source-catalog.billing-project", arguments.billing_project),
        ("source-catalog.staging-location", arguments.staging_location),
    ];
    let flags = flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let overrides = flags.chain(settings).collect();
    let mut config = super::read_config(&arguments.config, &[], overrides, config::for_loads)?;
    let options = arguments.options;
    match arguments.source.zip(arguments.destination) {
        Some((source, destination)) => config.loads = vec![Load { source, destination, options }],
        None => ensure!(
            options == LoadOptions::default(),
            "a load's flags go with SOURCE and TABLE; for an entry of `table-loads`, set the key \
             in the file, or as in --table-loads[0].mode=replace"
        ),
    }
    ensure!(
        !config.loads.is_empty(),
        "the configuration has no `table-loads`; add one, or give SOURCE and TABLE"
    );
    let loader = Loader::new(config, arguments.spending.max_cost);
    super::stop_on_signal(loader.stop.clone())?;
    let reports = loader.load_all().await;
    let billed = reports.iter().map(|report| report.bytes_billed).sum();
    let usd = loader.config.prices.query_usd(billed);
    let document = json!({
        "run_id": loader.id,
        "tables": reports,
        "query_usd": usd,
        "interrupted": loader.stop.is_cancelled(),
    });
    output.print(document, || {
        let failures = failures(reports.iter().map(|report| (&report.destination, &report.error)));
        format!(
            "{}\nQueries billed {} ({}).{failures}",
            render(&reports),
            bytes(billed),
            dollars(usd)
        )
    })?;
    Ok(reports.iter().map(|report| report.error.is_some()).collect())
}

fn render(reports: &[Report]) -> String {
    let row = |report: &Report| {
        let names = [report.source.clone(), report.destination.clone()];
        (names.into_iter().chain([word(report.mode), word(report.status)]))
            .chain([report.files, report.rows, report.bad_records].map(number))
            .chain([report.bytes_read, report.bytes_billed].map(bytes))
            .collect()
    };
    let header = ["SOURCE", "TABLE", "MODE", "STATUS", "FILES", "ROWS", "BAD", "SIZE", "BILLED"];
    table(&header, 4, reports.iter().map(row))
}
