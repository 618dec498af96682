//! Arguments in, text or JSON and an exit status out.

mod arguments;
mod check_text;
mod load;
mod output;
mod plan_text;
mod progress;
mod verify_text;

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{CommandFactory, ValueEnum};
use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::arguments::{Cli, Command, Module, Tables, WorkFlags};
use self::output::{Output, finish_stdout};
use self::progress::Progress;
use crate::check::{Finding, check};
use crate::config::{self, ConfigError, Inputs, Loaded, MAX_FILE_BYTES};
use crate::housekeep::{self, housekeep};
use crate::plan::selection::Window;
use crate::replicate::preview::preview;
use crate::replicate::{TableReport, replicate};
use crate::run::{Options, Run};
use crate::verify::{self, verify};

/// Circus Train's exit statuses.
const SOME_FAILED: u8 = 254;
const ALL_FAILED: u8 = 255;

/// Unoptimised, an AWS call that must first assume a role overflows the default of 2 MiB.
const STACK_BYTES: usize = 16 << 20;

pub fn main() -> ExitCode {
    let (cli, settings) = match arguments::parse(std::env::args_os()) {
        Ok(parsed) => parsed,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            return ALL_FAILED.into();
        }
        Err(help) => {
            let Err(error) = finish_stdout(help.print()) else { return ExitCode::SUCCESS };
            Output { json: false }.fatal(&error);
            return ALL_FAILED.into();
        }
    };
    let (output, progress) = (Output { json: cli.json }, Progress::install(cli.verbose));
    // Many tables can have more connections open than the usual soft limit of 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(execute(cli, settings, output, progress));
            // A name lookup that was given up on would otherwise hold the process.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(failures) if !failures.contains(&true) => ExitCode::SUCCESS,
        Ok(failures) if failures.contains(&false) => SOME_FAILED.into(),
        Ok(_) => ALL_FAILED.into(),
        Err(error) => {
            output.fatal(&error);
            ALL_FAILED.into()
        }
    }
}

/// For each table, whether it failed.
async fn execute(
    cli: Cli,
    settings: Vec<(String, String)>,
    output: Output,
    progress: Arc<Progress>,
) -> Result<Vec<bool>> {
    match cli.command {
        Command::Run { tables, work, modules } => {
            let run = start(&tables, work, &modules, settings)?;
            if modules == [Module::Housekeeping] {
                return keep_house(&run, false, output).await;
            }
            replicate_all(
                &run,
                modules.is_empty() || modules.contains(&Module::Housekeeping),
                output,
                progress,
            )
            .await
        }
        Command::Plan { tables, work } => plan(&start(&tables, work, &[], settings)?, output).await,
        Command::Copy(copy) => {
            let run =
                start(&Tables::default(), copy.work, &[], [copy.settings(), settings].concat())?;
            if copy.plan {
                plan(&run, output).await
            } else {
                replicate_all(&run, true, output, progress).await
            }
        }
        Command::Load(arguments) => load::execute(*arguments, settings, output).await,
        Command::Housekeep { tables, dry_run } => {
            keep_house(&start(&tables, WorkFlags::default(), &[], settings)?, dry_run, output).await
        }
        Command::Verify { tables, days, spending, deep } => {
            let flags = WorkFlags { days, spending, ..WorkFlags::default() };
            verify_all(&start(&tables, flags, &[], settings)?, deep, output).await
        }
        Command::Check { tables } => {
            check_all(&start(&tables, WorkFlags::default(), &[], settings)?, output).await
        }
        Command::Completions { shell } => {
            // Not straight to standard output, where a closed pipe would be a panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "bqferry", &mut script);
            finish_stdout(std::io::stdout().write_all(&script))?;
            Ok(Vec::new())
        }
    }
}

fn start(
    tables: &Tables,
    flags: WorkFlags,
    modules: &[Module],
    overrides: Vec<(String, String)>,
) -> Result<Arc<Run>> {
    let window = Window { from: flags.days.from, to: flags.days.to };
    ensure!(
        window.from.zip(window.to).is_none_or(|(from, to)| from <= to),
        "--from is after --to; swap them"
    );
    let config = read_config(&tables.config, modules, overrides, config::load)?;
    let WorkFlags { force, start_over, archive_missing, allow_data_loss, spending, shard, .. } =
        flags;
    let options = Options {
        tables: tables.table.clone(),
        window,
        force,
        start_over,
        archive_missing,
        allow_data_loss,
        max_cost: spending.max_cost,
        shard: shard.unwrap_or_default(),
    };
    let run = Arc::new(Run::new(config, options)?);
    stop_on_signal(run.stop.clone())?;
    Ok(run)
}

fn read_config<T>(
    files: &[PathBuf],
    modules: &[Module],
    overrides: Vec<(String, String)>,
    reader: fn(&Inputs) -> Result<Loaded<T>, ConfigError>,
) -> Result<T> {
    let read = |path: &PathBuf| {
        let mut content = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content));
        read.with_context(|| format!("cannot read the configuration file {}", path.display()))?;
        Ok((path.display().to_string(), content))
    };
    // A name that is like a flag may be a placeholder's, so only a refusal shows it to be a slip.
    let slips: Vec<_> = overrides
        .iter()
        .filter_map(|(key, _)| Some((key.clone(), arguments::resembling_flag(key)?)))
        .collect();
    let loaded = reader(&Inputs {
        files: files.iter().map(read).collect::<Result<_>>()?,
        overrides,
        profiles: modules
            .iter()
            .filter_map(ValueEnum::to_possible_value)
            .map(|name| name.get_name().to_owned())
            .collect(),
        environment: std::env::vars_os()
            .filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()))
            .collect(),
        now: jiff::Timestamp::now(),
    });
    let loaded = loaded.map_err(|error| {
        let problems = error.to_string();
        match slips.iter().find(|(key, _)| problems.contains(&format!("{key}: unknown key"))) {
            Some((key, flag)) => {
                anyhow!("--{key} is neither a flag nor a configuration key; did you mean --{flag}?")
            }
            None => error.into(),
        }
    })?;
    for note in &loaded.notes {
        tracing::info!("{note}");
    }
    Ok(loaded.config)
}

async fn replicate_all(
    run: &Arc<Run>,
    keeps_house: bool,
    output: Output,
    progress: Arc<Progress>,
) -> Result<Vec<bool>> {
    let work = run.tables().await?;
    ensure!(
        !run.options.start_over || work.len() == 1 || !run.options.tables.is_empty(),
        "--start-over would replace all {} replicas; name the ones you mean with --table, or say --table '*'",
        work.len()
    );
    progress.begin(&run.id, work.len());
    let (ended, jobs) = mpsc::unbounded();
    let replicating = replicate(run, &work, progress.clone(), keeps_house.then_some(ended))
        .inspect(|_| progress.end());
    let keeping = async {
        if !keeps_house {
            return Vec::new();
        }
        housekeep(run, jobs.map(Ok), housekeep::Options { dry_run: false, thorough: false }).await
    };
    let (reports, mut kept) = tokio::join!(replicating, keeping);
    // It can wait for the next run, so it fails nothing; and a table that failed has said why.
    kept.retain(|kept| {
        let has_failed = |r: &TableReport| r.replica == kept.replica && r.error.is_some();
        kept.error.is_none() || !(run.stop.is_cancelled() || reports.iter().any(has_failed))
    });
    output.replicated(run, &reports, &kept)?;
    Ok(reports.iter().map(|report| report.error.is_some()).collect())
}

async fn plan(run: &Arc<Run>, output: Output) -> Result<Vec<bool>> {
    let previews = preview(run, run.tables().await?).await;
    output.planned(run, &previews)?;
    Ok(previews.iter().map(|preview| preview.error.is_some()).collect())
}

async fn keep_house(run: &Arc<Run>, dry_run: bool, output: Output) -> Result<Vec<bool>> {
    let reports = housekeep(
        run,
        stream::iter(run.tables().await?),
        housekeep::Options { dry_run, thorough: true },
    )
    .await;
    output.housekept(run, &reports, dry_run)?;
    Ok(reports.iter().map(|report| report.error.is_some()).collect())
}

async fn verify_all(run: &Arc<Run>, deep: bool, output: Output) -> Result<Vec<bool>> {
    let (started, work) = (jiff::Timestamp::now(), run.tables().await?);
    ensure!(
        !work.is_empty(),
        "the configuration selects no table, so there is nothing to verify; check `exclude`"
    );
    let tables = verify(run, work, deep).await;
    let report = verify_text::Report::new(run, started, deep, &tables);
    output.print(json!(report), || report.render())?;
    Ok(tables.iter().map(|table| table.status != verify::Status::Matches).collect())
}

async fn check_all(run: &Arc<Run>, output: Output) -> Result<Vec<bool>> {
    let work = run.tables().await?;
    // The delay lets a probe object be removed.
    let findings = run.unless_stopped_for_long(async { Ok(check(run, work).await) }).await?;
    let failed = findings.iter().any(Finding::is_failure);
    let document = json!({"run_id": run.id, "passed": !failed, "checks": findings});
    output.print(document, || check_text::render(&findings))?;
    Ok(vec![failed])
}

/// The first signal cancels jobs and tidies up. The second ends the process, which is safe too.
fn stop_on_signal(stop: CancellationToken) -> Result<()> {
    #[cfg(unix)]
    let mut signals = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let mut signals = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = signals.0.recv() => {}
                _ = signals.1.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(ALL_FAILED.into());
            }
            tracing::warn!(
                "stopping: cancelling jobs and tidying up; a second signal ends it at once"
            );
            stop.cancel();
        }
    });
    Ok(())
}
