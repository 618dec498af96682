"""Runs the servers' commands in one throw-away folder, and ends them."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from sandbox.addresses import HOST
from sandbox.dev import SandboxError, probes
from sandbox.dev.layout import CACHE

TOOLS = CACHE / "secured"


class Children:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._running: list[subprocess.Popen[str]] = []
        self._environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "KRB5_CONFIG": str(folder / "krb5.conf"),
            "KRB5_KDC_PROFILE": str(folder / "kdc.conf"),
        }

    def run(self, *command: str | Path) -> str:
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise SandboxError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, name: str, *command: str | Path, **options: Any) -> subprocess.Popen[str]:
        with (self.folder / f"{name}.log").open("w") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )
        self._running.append(child)
        return child

    def wait_for(self, name: str, child: subprocess.Popen[str], port: int) -> None:
        while not probes.accepts_connections(port):
            if child.poll() is not None:
                raise self.failure(name)
            time.sleep(0.05)

    def failure(self, name: str) -> SandboxError:
        return SandboxError(f"{name} ended:\n{(self.folder / f'{name}.log').read_text()}")

    def close(self) -> None:
        for child in self._running:
            child.kill()
            child.wait()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
