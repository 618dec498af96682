"""Compares bqferry's replicas with an oracle over generated histories."""

import argparse
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.model.coverage import Feature, format_coverage, list_unreached
from tests.model.generate import generate_history
from tests.model.history import format_history, parse_history
from tests.model.runner import check_history


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev model", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="the bqferry binary")
    add("--seed", type=int, default=0, help="the seed of the first history")
    add("--histories", type=int, default=4, help="the number of consecutive seeds")
    add("--replay", type=Path, nargs="+", help="execute these saved histories instead")
    add("--print", action="store_true", help="print the histories without executing them")
    add("--jobs", type=int, default=2, help="the number of histories to execute concurrently")
    add("--shrink-seconds", type=float, default=120, help="the shrinking time for each history")
    add("--output-directory", type=Path, default=Path(tempfile.gettempdir(), "bqferry-model"))
    add("--require-coverage", action="store_true", help="fail if a feature is not reached")
    add("--legacy", action="store_true", help="for a binary that has no --allow-data-loss")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if arguments.replay:
        histories = {str(path): parse_history(path.read_text()) for path in arguments.replay}
    else:
        seeds = range(arguments.seed, arguments.seed + arguments.histories)
        histories = {f"seed {seed}": generate_history(seed) for seed in seeds}
    if arguments.print:
        print(*map(format_history, histories.values()), sep="", end="")
        return 0
    # A forked worker could inherit a lock that one of PyArrow's threads holds.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        reports = list(pool.map(partial(check_history, arguments), histories, histories.values()))
    coverage = sum((report.coverage for report in reports), Counter[Feature]())
    passed_count = sum(report.passed_count for report in reports)
    failed_count = sum(len(report.mismatches) for report in reports)
    print(f"{passed_count + failed_count} comparisons in {len(reports)} histories")
    print(format_coverage(coverage))
    unreached = list_unreached(coverage) if arguments.require_coverage else []
    if unreached:
        print(f"features not reached: {', '.join(unreached)}")
    print(f"model: {passed_count} passed, {failed_count + len(unreached)} failed")
    return 1 if failed_count or unreached else 0


if __name__ == "__main__":
    sys.exit(main())
