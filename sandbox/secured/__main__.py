"""Start the servers, print where they are as a line of JSON, and stop when input ends."""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from sandbox.secured import kerberos, metastores, ssh
from sandbox.secured.children import TOOLS, Children


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="bqferry-secured-") as folder,
        closing(Children(Path(folder))) as children,
    ):
        kerberos.start(children)
        servers = {"ssh": ssh.start(children), "listeners": metastores.start(children)}
        places = {"folder": folder, "libraries": str(TOOLS / "lib")}
        print(json.dumps(servers | places), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
