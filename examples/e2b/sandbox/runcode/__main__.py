"""Starts the server, and warms it up for the snapshot."""

import asyncio
import gc
import json
import signal
import sys
from http.client import HTTPConnection

from . import web
from .api import RUN_HOOK, Api
from .kernels import WARM_UP

PORT = 49999


def post(path: str, body: object) -> bytes:
    connection = HTTPConnection("127.0.0.1", PORT)
    connection.request("POST", path, json.dumps(body))
    reply = connection.getresponse().read()
    connection.close()
    return reply


def warm_up() -> None:
    """Takes the path of a first request, so that all it needs is in the snapshot."""
    for code in WARM_UP:
        post(RUN_HOOK, {"microvmId": ""})
        for event in map(json.loads, post("/execute", {"code": code}).splitlines()):
            if event["type"] == "error":
                sys.exit(f"Python's kernel failed to warm up:\n{event['traceback']}")


async def main() -> None:
    # The sandbox ends with this process, so a stray `kill` must not end it.
    # Kernels would inherit SIG_IGN, but do not inherit a handler.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)

    api = Api()
    server = await web.listen(PORT, api.handle)
    await asyncio.to_thread(warm_up)
    gc.freeze()  # a collection would copy pages that clones can share
    api.ready = True
    await server.serve_forever()


asyncio.run(main())
