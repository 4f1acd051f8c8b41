"""As much of HTTP/1.1 as the server needs."""

import asyncio
import contextlib
import json
import re
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

MAX_BODY = 16 << 20
TLS_HANDSHAKE = b"\x16"


class Refusal(Exception):
    """An error that the client gets as text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Request:
    method: str
    path: str
    body: bytes


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @property
    def gone(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    def reply(self, value: object) -> None:
        self._reply(200, "application/json", json.dumps(value).encode())

    def refuse(self, refusal: Refusal, last: bool = False) -> None:
        self._reply(refusal.status, "text/plain; charset=utf-8", str(refusal).encode(errors="replace"), last)

    def start_stream(self) -> None:
        self._writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n")

    async def send(self, chunk: bytes) -> None:
        """Waits for a slow client, and does nothing once it has gone. An empty chunk ends the stream."""
        if not self.gone:
            self._writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            with contextlib.suppress(OSError):
                await self._writer.drain()

    async def read_request(self) -> Request:
        # sandpit may first try TLS, and would wait a second for an answer.
        if (start := await self._reader.readexactly(1)) == TLS_HANDSHAKE:
            raise Refusal(400, "This port speaks plain HTTP, not TLS.")
        try:
            first, *lines = (start + await self._reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
            method, target, _ = first.split(" ")
            headers = dict(re.split(r":\s*", line.lower(), maxsplit=1) for line in lines)
            if headers.get("expect") == "100-continue":
                self._writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if headers.get("transfer-encoding") == "chunked":
                body = await self._read_chunks()
            else:
                body = await self._read(int(headers.get("content-length", 0)), MAX_BODY)
        except (ValueError, asyncio.LimitOverrunError) as error:
            raise Refusal(400, f"The request is not valid HTTP: {error}") from None
        return Request(method, target.partition("?")[0], body)

    async def refuse_and_end(self, refusal: Refusal) -> None:
        """Lets the client finish sending. A close before that would reset the connection, and lose the reply."""
        self.refuse(refusal, last=True)
        self._writer.write_eof()
        async with asyncio.timeout(5):
            while await self._reader.read(1 << 16):
                pass

    async def _read_chunks(self) -> bytes:
        body = bytearray()
        while size := int((await self._reader.readuntil()).partition(b";")[0], 16):
            body += await self._read(size, MAX_BODY - len(body))
            await self._reader.readexactly(2)
        while (await self._reader.readuntil()).strip():  # trailers
            pass
        return bytes(body)

    async def _read(self, size: int, room: int) -> bytes:
        if size > room:
            raise Refusal(413, f"The request is over {MAX_BODY >> 20} MiB. Upload large data as a file.")
        return await self._reader.readexactly(size)

    def _reply(self, status: int, content_type: str, body: bytes, last: bool = False) -> None:
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
        if last:  # or the client may send another request before it sees the close
            head += "Connection: close\r\n"
        self._writer.write(f"{head}\r\n".encode() + body)


async def listen(port: int, handle: Callable[[Request, Connection], Awaitable[None]]) -> asyncio.Server:
    async def answer(connection: Connection) -> None:
        try:
            while True:
                request = await connection.read_request()
                try:
                    await handle(request, connection)
                except Refusal as refusal:
                    connection.refuse(refusal)
        except Refusal as refusal:  # of a request that was not read to its end
            await connection.refuse_and_end(refusal)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await answer(Connection(reader, writer))
        except (asyncio.IncompleteReadError, ConnectionError, TimeoutError):
            pass  # the client has gone
        except Exception:
            traceback.print_exc()
        finally:
            writer.close()

    # asyncio turns off Nagle's algorithm.
    return await asyncio.start_server(serve, "127.0.0.1", port)
