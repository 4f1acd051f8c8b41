"""The server's end of a kernel, which is the process that runs a context's cells.

A kernel has a socket, and pipes as its stdout and stderr. It first writes its pid to the socket, as a line.
It answers each cell with a number_of_executions event, any results and errors, and an empty line.
"""

import asyncio
import codecs
import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from . import events

# How often a cell's output is sent, and its client and kernel are checked.
TICK_SECONDS = 0.05
INTERRUPT_SECONDS = 2
MAX_RESULT = 32 << 20
MAX_UNSENT_OUTPUT = 1 << 20
PIPE_SIZE = 1 << 16

# Starts a kernel in a directory, with a socket, stdout and stderr, as the leader of a process group.
Spawn = Callable[[str, int, int, int], None]


@dataclass
class Cell:
    code: str
    # These last for this cell.
    variables: dict[str, str]
    # These stay. None removes a variable.
    changes: dict[str, str | None]
    # The kernel may have been cloned since its last cell.
    reseed: bool


class Client(Protocol):
    @property
    def gone(self) -> bool: ...

    async def send(self, line: bytes) -> None: ...


class StartError(Exception):
    pass


class Output:
    """A kernel's stdout or stderr. It is read between cells too, or a background process would block on it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._fd, self.kernel_end = os.pipe()
        self._wanted = False
        self._unsent = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._loop = asyncio.get_running_loop()
        self._paused = False
        os.set_blocking(self._fd, False)
        self._loop.add_reader(self._fd, self._read)

    def want(self, wanted: bool) -> None:
        """Drops what has been written, and says whether to keep what follows."""
        self.take()
        self._decoder.reset()
        self._wanted = wanted

    def take(self) -> str:
        self._read()
        text = self._decoder.decode(self._unsent)
        self._unsent.clear()
        if self._paused and self._fd >= 0:
            self._paused = False
            self._loop.add_reader(self._fd, self._read)
        return text

    def _read(self) -> None:
        if self._fd < 0:
            return
        try:
            data = os.read(self._fd, PIPE_SIZE)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1
        elif self._wanted:
            self._unsent += data
            if len(self._unsent) >= MAX_UNSENT_OUTPUT:
                self._paused = True
                self._loop.remove_reader(self._fd)


class Kernel:
    def __init__(self, pid: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, outputs: list[Output]) -> None:
        self._pid = pid
        self._reader = reader
        self._writer = writer
        self._outputs = outputs
        self._reading: asyncio.Task[bytes] | None = None

    @classmethod
    async def start(cls, spawn: Spawn, cwd: str) -> "Kernel":
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_RESULT)
        stdout, stderr = Output("stdout"), Output("stderr")
        stderr.want(True)
        try:
            try:
                spawn(cwd, theirs.fileno(), stdout.kernel_end, stderr.kernel_end)
            finally:
                theirs.close()
                os.close(stdout.kernel_end)
                os.close(stderr.kernel_end)
            pid = int(await reader.readline())
        except (OSError, ValueError) as error:
            writer.close()
            cause = error if isinstance(error, OSError) else stderr.take().strip() or "it ended without a message"
            raise StartError(f"The kernel did not start: {cause}") from None
        stderr.want(False)
        with contextlib.suppress(OSError):  # when memory runs out, a kernel should be killed before the server
            Path(f"/proc/{pid}/oom_score_adj").write_text("500")
        return cls(pid, reader, writer, [stdout, stderr])

    @property
    def alive(self) -> bool:
        # The socket alone would not tell, since the kernel's children may hold it open.
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, os.WNOHANG)
        try:
            os.kill(self._pid, 0)
        except OSError:
            return False
        return not self._reader.at_eof()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._writer.transport.abort()
        asyncio.get_running_loop().call_later(1, lambda: self.alive)  # which reaps it

    async def run(self, request: bytes, client: Client) -> bool:
        """Runs a cell to its end, and interrupts it if the client goes. Returns False if the kernel died."""
        for output in self._outputs:
            output.want(True)
        self._writer.write(request)
        try:
            # Until the kernel has answered, an interrupt could not reach the cell.
            while (line := await self._next_line()) is None:
                pass
            if not line:
                return False
            await client.send(line)
            return await self._relay(client)
        finally:
            for output in self._outputs:
                output.want(False)

    async def _relay(self, client: Client) -> bool:
        next_interrupt = 0.0
        while True:
            line = await self._next_line()
            # What the kernel printed before it wrote the line is in the pipes by now.
            for output in self._outputs:
                if text := output.take():
                    await client.send(events.output(output.name, text))
            if line in (b"", b"\n"):
                return bool(line)
            if line:
                await client.send(line)
            if client.gone and time.monotonic() >= next_interrupt:
                self._signal(signal.SIGINT)
                next_interrupt = time.monotonic() + INTERRUPT_SECONDS

    async def _next_line(self) -> bytes | None:
        """Returns None if no line comes within a tick, and an empty string if the kernel has died."""
        self._reading = self._reading or asyncio.create_task(self._read_line())
        await asyncio.wait([self._reading], timeout=TICK_SECONDS)
        if not self._reading.done():
            return None if self.alive else b""
        line, self._reading = self._reading.result(), None
        return line

    async def _read_line(self) -> bytes:
        too_large = False
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.LimitOverrunError as error:
                too_large = True
                await self._reader.readexactly(error.consumed)
                continue
            except (asyncio.IncompleteReadError, OSError):
                return b""
            if too_large:
                return events.error("ResultTooLarge", f"A result is over {MAX_RESULT >> 20} MiB. Write it to a file instead.")
            return line

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):  # all of the group may have ended
            os.killpg(self._pid, number)
