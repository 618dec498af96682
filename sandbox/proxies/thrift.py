"""A proxy in front of the metastore that logs each Thrift call and can fail it."""

import argparse
import asyncio
import logging
from contextlib import closing, suppress
from functools import partial

from aiohttp import web

from sandbox.addresses import HOST, METASTORE_CONTROL_PORT, METASTORE_PORT, METASTORE_PROXY_PORT
from sandbox.control import Control
from sandbox.proxies.thrift_wire import MessageReader, ProtocolError

ACTIONS = ("delay", "drop", "lose-reply")


async def serve_client(
    control: Control, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
) -> None:
    with closing(to_client), suppress(EOFError, ConnectionError):
        from_server, to_server = await asyncio.open_connection(HOST, METASTORE_PORT)
        calls, replies = MessageReader(from_client), MessageReader(from_server)
        with closing(to_server):
            try:
                while await _relay_call(control, calls, to_server, replies, to_client):
                    pass
            except ProtocolError as error:
                logging.warning("closing a connection: %s", error)


async def _relay_call(
    control: Control,
    calls: MessageReader,
    to_server: asyncio.StreamWriter,
    replies: MessageReader,
    to_client: asyncio.StreamWriter,
) -> bool:
    """Pass on one call and its reply, and say whether the connection stays open."""
    call = await calls.read()
    strings = " ".join(call.strings)
    entry = control.record("THRIFT", call.name, strings)
    fault = control.take("THRIFT", call.name, strings, ACTIONS, len(call.raw))
    if fault and fault.action == "drop":
        return False
    if fault and fault.action == "delay":
        await asyncio.sleep(fault.seconds)
    to_server.write(call.raw)
    await to_server.drain()
    if call.expects_reply:
        reply = await replies.read()
        entry.status = 200
        if fault and fault.action == "lose-reply":
            return False
        to_client.write(reply.raw)
        await to_client.drain()
    return True


async def serve(port: int, control_port: int) -> None:
    control, app = Control(), web.Application()
    control.install(app)
    # Listen here first: a healthy control API then means a working proxy.
    proxy = await asyncio.start_server(partial(serve_client, control), HOST, port)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, HOST, control_port).start()
    await proxy.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.proxies.thrift")
    parser.add_argument("--port", type=int, default=METASTORE_PROXY_PORT)
    parser.add_argument("--control-port", type=int, default=METASTORE_CONTROL_PORT)
    arguments = parser.parse_args()
    asyncio.run(serve(arguments.port, arguments.control_port))


if __name__ == "__main__":
    main()
