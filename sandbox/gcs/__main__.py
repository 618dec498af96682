import argparse
from pathlib import Path

from aiohttp import web

from sandbox.addresses import GCS_PORT, HOST
from sandbox.control import Control
from sandbox.gcs import batch, buckets, objects, uploads
from sandbox.gcs.protocol import STORE, report_errors
from sandbox.gcs.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.gcs")
    parser.add_argument("--port", type=int, default=GCS_PORT)
    parser.add_argument("--data-dir", type=Path, required=True)
    arguments = parser.parse_args()

    app = web.Application(middlewares=[report_errors], client_max_size=256 << 20)
    app[STORE] = Store(arguments.data_dir)
    app[uploads.SESSIONS] = {}
    Control().install(app)
    for routes in (buckets.routes, objects.routes, uploads.routes, batch.routes):
        app.add_routes(routes)
    web.run_app(app, host=HOST, port=arguments.port, access_log=None, shutdown_timeout=0.5)


if __name__ == "__main__":
    main()
