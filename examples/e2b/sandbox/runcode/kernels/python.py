"""Python's kernel. This process warms up, and then forks a kernel for each request on its stdin."""

import contextlib
import io
import json
import os
import random
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping
from types import FrameType

from .. import events
from . import WARM_UP
from .shell import Shell


def set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


def reseed_generators() -> None:
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


class Kernel:
    def __init__(self, shell: Shell, control: socket.socket) -> None:
        self._shell = shell
        self._control = control
        self._pid = os.getpid()
        self._in_cell = False
        # Any thread may display something. The lock keeps lines whole, and within their cell.
        self._sending = threading.Lock()
        shell.send = self._send

    def serve(self) -> None:
        self._control.sendall(b"%d\n" % self._pid)
        for line in self._control.makefile("rb"):
            self._run(**json.loads(line))

    def _run(self, code: str, variables: dict[str, str], changes: dict[str, str | None], reseed: bool) -> None:
        set_variables(changes)
        if reseed:
            reseed_generators()
        before = {name: os.environ.get(name) for name in variables}
        set_variables(variables)
        self._control.sendall(events.event("number_of_executions", execution_count=self._shell.execution_count))
        try:
            self._in_cell = True
            signal.signal(signal.SIGINT, self._interrupt)
            self._shell.run_cell(code, store_history=True)
            self._in_cell = False
        except KeyboardInterrupt:  # in IPython's own code
            self._in_cell = False
        if os.getpid() != self._pid:  # the cell forked, and this is the child
            os._exit(0)
        set_variables(before)
        for stream in sys.stdout, sys.stderr:  # the cell may have replaced them with buffered ones
            with contextlib.suppress(Exception):
                stream.flush()
        with self._sending:
            self._control.sendall(b"\n")

    def _interrupt(self, _number: int, _frame: FrameType | None) -> None:
        # Half a line would corrupt the stream. The server repeats an interrupt that has no effect.
        if self._in_cell and not self._sending.locked():
            raise KeyboardInterrupt

    def _send(self, line: bytes) -> None:
        if os.getpid() == self._pid:
            with self._sending:
                if self._in_cell:
                    self._control.sendall(line)


def become_kernel(shell: Shell, cwd: bytes, control: int, stdout: int, stderr: int) -> None:
    os.setsid()
    for number in signal.SIGCHLD, signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)
    for target, fd in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(fd, target)
        os.close(fd)
    os.set_inheritable(control, False)
    os.chdir(cwd)
    sys.path[0] = ""  # cells import from their working directory
    Kernel(shell, socket.socket(fileno=control)).serve()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `pkill python` means the kernels
    shell = Shell.create()
    # A failure here is left for the user's own import to report, since an install may have broken a library.
    with contextlib.redirect_stdout(io.StringIO()):
        for code in WARM_UP:
            shell.run_cell(code, store_history=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the kernels

    requests = socket.socket(fileno=0)
    while True:
        cwd, fds, _, _ = socket.recv_fds(requests, 4096, 3)
        if not cwd:
            return
        if os.fork() == 0:
            requests.detach()
            return become_kernel(shell, cwd, *fds)
        for fd in fds:
            os.close(fd)


main()
