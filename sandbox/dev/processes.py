"""Start detached processes, and later find and end exactly those."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

MARK_VARIABLE = "BQFERRY_SANDBOX_PROCESS"
GRACE_SECONDS = 10


@dataclass
class Process:
    """The record of a started service. A pid alone may since have gone to someone else."""

    pid: int
    start_time: str | None
    mark: str
    fingerprint: str
    ready: bool = False

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(path)

    def is_alive(self) -> bool:
        return self.start_time is not None and _start_time(self.pid) == self.start_time

    def stop(self) -> None:
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            for pid in self._family():
                with suppress(ProcessLookupError):
                    os.kill(pid, stop_signal)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._family() and time.monotonic() < deadline:
                time.sleep(0.05)

    def _family(self) -> set[int]:
        """The process and its children, which inherit its session and mark and may outlive it."""
        family = {self.pid} if self.is_alive() else set()
        for entry in Path("/proc").glob("[0-9]*"):
            pid = int(entry.name)
            with suppress(OSError):
                in_session = os.getsid(pid) == self.pid
                if in_session and self.mark.encode() in (entry / "environ").read_bytes():
                    family.add(pid)
        return family


def load(path: Path) -> Process | None:
    try:
        return Process(**json.loads(path.read_text()))
    except FileNotFoundError:
        return None


def spawn(
    command: list[str], cwd: Path, environment: dict[str, str], log: Path, fingerprint: str
) -> Process:
    mark = uuid.uuid4().hex
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env={**environment, MARK_VARIABLE: mark},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return Process(child.pid, _start_time(child.pid), mark, fingerprint)


def _start_time(pid: int) -> str | None:
    """Which boot and clock tick a live process started at. See proc_pid_stat(5)."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    threads, ticks = fields[16], fields[18]
    # A zombie's other threads may still be exiting, with its ports open.
    if state == "Z" and threads == "1":
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{ticks}"
