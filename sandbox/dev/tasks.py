"""The commands that run tests, linters and the demo."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from sandbox.dev import SandboxError, catalog, install, layout, lifecycle

PYTHON = str(layout.PYTHON)
# These seeds together reach every feature. Choose them again after changing the generator.
MODEL_TEST_ARGUMENTS = ["--seed", "17", "--histories", "3", "--jobs", "3", "--require-coverage"]


def test(cargo_arguments: list[str]) -> None:
    features = "sandbox"
    extra = {}
    if real_exports := os.environ.get("REAL_EXPORTS"):
        if not Path(real_exports).is_dir():
            raise SandboxError(f"REAL_EXPORTS is {real_exports}, which is not a folder")
        features += ",real-exports"
        extra["REAL_EXPORTS"] = str(Path(real_exports).resolve())
    else:
        print(
            "REAL_EXPORTS is not set: the tests on recorded BigQuery output are left out",
            flush=True,
        )
    lifecycle.up(list(catalog.all_services().values()))
    cargo = ["cargo", "test", "--locked", "--features", features]
    if cargo_arguments:
        _run([*cargo, *cargo_arguments], extra)
        return
    _run([PYTHON, "-m", "pytest"], extra)
    _run([*cargo, "--", "--skip", "soak"], extra)
    _run_model(features, MODEL_TEST_ARGUMENTS)
    _soak(features, extra)


def run_model_test(arguments: list[str]) -> None:
    lifecycle.up(catalog.usual_services())
    _run_model("sandbox", arguments)


def _run_model(features: str, arguments: list[str]) -> None:
    # Building the end-to-end tests builds the binary with the dependencies that they share.
    _run(["cargo", "test", "--locked", "--features", features, "--test", "e2e", "--no-run"])
    _run([PYTHON, "-m", "tests.model", "--binary", _get_debug_binary(), *arguments])


def _get_debug_binary() -> str:
    return str(Path(os.environ.get("CARGO_TARGET_DIR") or "target") / "debug/bqferry")


def soak(rounds: int) -> None:
    lifecycle.up(catalog.usual_services())
    _soak("sandbox", {"SOAK_ROUNDS": str(rounds)})


def _soak(features: str, extra: dict[str, str]) -> None:
    """Runs alone, because it restarts the metastore."""
    command = ["cargo", "test", "--locked", "--features", features, "--test", "e2e", "soak"]
    command += ["--", "--nocapture", "--test-threads", "1"]
    _run(command, {**extra, "SOAK_RESTART": "./dev restart metastore"})


def lint() -> None:
    with layout.exclusive():
        install.install_python()
    checks = [
        ["cargo", "fmt", "--check"],
        ["cargo", "clippy", "--locked", "--all-targets", "--all-features", "--", "-D", "warnings"],
        [PYTHON, "-m", "ruff", "check"],
        [PYTHON, "-m", "ruff", "format", "--check"],
        [PYTHON, "-m", "mypy"],
    ]
    failed = [check for check in checks if subprocess.call(check, cwd=layout.CHECKOUT) != 0]
    if failed:
        raise SandboxError("\n".join(f"`{' '.join(check)}` failed" for check in failed))


def bench(arguments: list[str]) -> None:
    with layout.exclusive():
        install.install_python()
    _run([PYTHON, "-m", "bench", *arguments])


def demo() -> None:
    _run(["cargo", "build", "--locked"])
    lifecycle.up(catalog.usual_services())
    _run([PYTHON, "-m", "sandbox.demo", _get_debug_binary()])


def _run(command: list[str], extra_environment: dict[str, str] | None = None) -> None:
    environment = {**layout.client_environment(), **(extra_environment or {})}
    subprocess.run(command, cwd=layout.CHECKOUT, env=environment, check=True)
