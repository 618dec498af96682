"""The work of one worker process: a history, and the shrinking of its mismatches."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.model.execute import Mismatch, Options, Report, execute_history
from tests.model.history import History, format_history
from tests.model.shrink import shrink_history, truncate_steps


def check_history(arguments: argparse.Namespace, label: str, history: History) -> Report:
    """Executes `history`. Saves a replay file at each mismatch, and again once it is shrunk."""
    options = Options(arguments.binary.resolve(), arguments.legacy)
    on_mismatch = partial(_save_replay, arguments.output_directory, history)
    report = execute_history(history, replace(options, on_mismatch=on_mismatch))
    print(f"{label}: {report.passed_count} passed, {len(report.mismatches)} failed", flush=True)
    execute = partial(execute_history, options=options)
    for mismatch in report.mismatches if arguments.shrink_seconds else ():
        timeout_seconds = arguments.shrink_seconds / len(report.mismatches)
        shrunk, found = shrink_history(history, mismatch, execute, timeout_seconds)
        _save_replay(arguments.output_directory, shrunk, found)
    return report


def _save_replay(directory: Path, history: History, mismatch: Mismatch) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"seed-{history.seed}-{mismatch.entry_name}.json"
    path.write_text(format_history(truncate_steps(history, mismatch)))
    print(f"{path}: step {mismatch.step_index}: {mismatch.message}", flush=True)
