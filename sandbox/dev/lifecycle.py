"""Bring services up and down."""

from __future__ import annotations

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from sandbox.dev import SandboxError, install, layout, probes, processes
from sandbox.dev.processes import Process
from sandbox.dev.service import Service

START_TIMEOUT_SECONDS = 300
LOG_TAIL_LINES = 30


def up(services: list[Service], restart: bool = False) -> None:
    """Start those that are not running current code, all at once, and wait for them."""
    with layout.exclusive():
        install.install_all()
        started = [(service, _ensure_started(service, restart)) for service in services]
        for service, process in started:
            _wait_until_ready(service, process)


def down() -> None:
    with layout.exclusive():
        recorded = filter(None, map(processes.load, layout.RUN.glob("*.process")))
        with ThreadPoolExecutor(max_workers=16) as pool:
            list(pool.map(Process.stop, recorded))
        if layout.RUN.exists():
            shutil.rmtree(layout.RUN)


def _ensure_started(service: Service, restart: bool) -> Process:
    fingerprint = service.fingerprint()
    previous = processes.load(service.record)
    if previous is None:
        note = f"starting {service.name}"
    elif not previous.is_alive():
        note = f"restarting {service.name}: it had stopped"
    elif previous.fingerprint != fingerprint:
        note = f"restarting {service.name}: its code or settings changed"
    elif restart:
        note = f"restarting {service.name}"
    else:
        return previous
    print(note, file=sys.stderr)
    if previous:
        previous.stop()

    # Otherwise a stranger's answers would pass for ours.
    for port in service.ports:
        if probes.accepts_connections(port):
            raise SandboxError(f"{service.name} needs port {port}, which another program is using")

    service.write_configuration()
    environment = {**layout.client_environment(), **service.environment}
    cwd = service.cwd or service.folder
    process = processes.spawn(service.command, cwd, environment, service.log, fingerprint)
    process.save(service.record)
    return process


def _wait_until_ready(service: Service, process: Process) -> None:
    if process.ready:
        return
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not service.is_ready():
        if not process.is_alive():
            raise _start_failure(service, "exited")
        if time.monotonic() > deadline:
            process.stop()
            raise _start_failure(service, f"did not answer in {START_TIMEOUT_SECONDS} s")
        time.sleep(0.25)
    if service.after_start:
        service.after_start()
    process.ready = True
    process.save(service.record)


def _start_failure(service: Service, what: str) -> SandboxError:
    tail = service.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
    return SandboxError("\n".join([f"{service.name} {what}. The end of {service.log}:", *tail]))
