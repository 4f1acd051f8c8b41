"""How each language's kernel is started, and given a cell."""

import json
import os
import re
import shlex
import site
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .kernel import Cell, Spawn

KERNELS = Path(__file__).parent / "kernels"


@dataclass
class Language:
    spawn: Spawn
    encode: Callable[[Cell], bytes]


class ForkServer:
    """Starts Python's kernels, as forks of a process that has loaded the libraries."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self._packages: list[int] = []

    def spawn(self, cwd: str, *fds: int) -> None:
        # After an install, what it has loaded may be an old version.
        directories = [site.getusersitepackages(), *site.getsitepackages()]
        packages = [os.stat(directory).st_mtime_ns for directory in directories if os.path.isdir(directory)]
        if not self._socket or not self._process or self._process.poll() is not None or packages != self._packages:
            self._socket, self._packages = self._replace(), packages
        socket.send_fds(self._socket, [os.fsencode(cwd)], fds)

    def _replace(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        with theirs:
            command = [os.path.realpath(sys.executable), "-u", "-m", "runcode.kernels.python"]
            self._process = subprocess.Popen(command, cwd="/", stdin=theirs, start_new_session=True)
        if self._socket:
            self._socket.close()  # which ends the old one
        return ours


def spawn_bash(cwd: str, control: int, stdout: int, stderr: int) -> None:
    # Only an interactive shell drops a whole command at an interrupt, and carries on.
    command = ["bash", "--noediting", "--rcfile", str(KERNELS / "bash.sh"), "-i"]
    subprocess.Popen(command, cwd=cwd, stdin=control, stdout=stdout, stderr=stderr, start_new_session=True)


def spawn_node(language: str, cwd: str, control: int, stdout: int, stderr: int) -> None:
    command = ["node", "--no-warnings", str(KERNELS / "node.js"), language, str(control)]
    subprocess.Popen(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, pass_fds=[control], start_new_session=True
    )


def as_json(cell: Cell) -> bytes:
    return json.dumps(vars(cell)).encode() + b"\n"


def as_bash(cell: Cell) -> bytes:
    is_name = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch  # bash can set no others
    setup = ["RANDOM=$SRANDOM"] if cell.reseed else []
    for name, value in cell.changes.items():
        if is_name(name):
            setup.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in cell.variables.items() if is_name(name))
    begin = f"{{ __runcode_begin {shlex.quote(';'.join(setup))}; }} 2>/dev/null"
    # With eval, the shell would announce background jobs, and an open quote would confuse its parser for good.
    run = f"{variables} source /dev/fd/63 63<<<{shlex.quote(cell.code)} </dev/null"
    return f"{begin}; {run}\n".encode(errors="replace")


ALL = {
    "python": Language(ForkServer().spawn, as_json),
    "javascript": Language(partial(spawn_node, "javascript"), as_json),
    "typescript": Language(partial(spawn_node, "typescript"), as_json),
    "bash": Language(spawn_bash, as_bash),
}
ALIASES = {"js": "javascript", "ts": "typescript"}
