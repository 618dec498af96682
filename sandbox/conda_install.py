"""Install conda-forge packages: conda_install.py PREFIX SPEC... (run by the bootstrap venv)."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, *specs: str) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
    # rattler's threads can crash the interpreter while it shuts down, after the work is done.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
