"""./dev's command line."""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys

from sandbox.dev import SandboxError, catalog, layout, lifecycle, tasks


def main() -> int:
    try:
        _dispatch(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        print(f"dev: `{shlex.join(error.cmd)}` failed", file=sys.stderr)
        return 1
    except (SandboxError, FileNotFoundError) as error:
        print(f"dev: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _dispatch(words: list[str]) -> None:
    # argparse would take cargo's options, and `--`, for its own.
    if words[:1] == ["test"]:
        tasks.test(words[1:])
        return
    if words[:1] == ["bench"]:
        tasks.bench(words[1:])
        return
    if words[:1] == ["model"]:
        tasks.run_model_test(words[1:])
        return
    arguments = _parser().parse_args(words)
    command = arguments.command
    if command == "up":
        lifecycle.up(catalog.usual_services())
    elif command in ("start", "restart"):
        lifecycle.up([catalog.all_services()[arguments.service]], restart=command == "restart")
    elif command == "down":
        lifecycle.down()
    elif command == "env":
        for name, value in layout.EXPORTS.items():
            print(f"export {name}={shlex.quote(value)}")
    elif command == "soak":
        tasks.soak(arguments.rounds)
    elif command == "lint":
        tasks.lint()
    elif command == "demo":
        tasks.demo()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev", description="bqferry's local sandbox")
    add = parser.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser
    services = list(catalog.all_services())
    add("demo", help="replicate a small table and query it with Trino")
    add("test", help="run every test; with arguments, only `cargo test ARGUMENTS`")
    add("lint", help="run rustfmt, clippy, ruff and mypy")
    soak = add("soak", help="run the soak test")
    soak.add_argument("rounds", type=int, nargs="?", default=200)
    add("model", help="run the model test: ./dev model [--seed N] [--histories N]")
    add("bench", help="time bqferry beside its peers: ./dev bench [NAME] [--json]")
    add("up", help="install what is missing and start the services")
    add("down", help="stop the services and delete their data")
    add("start", help="start one service").add_argument("service", choices=services)
    add("restart", help="restart one service").add_argument("service", choices=services)
    add("env", help="print the export lines that point clients at the services")
    return parser
