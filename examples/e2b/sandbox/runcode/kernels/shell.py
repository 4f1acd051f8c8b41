"""IPython, made to report results and errors as events."""

import asyncio
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Coroutine
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .. import events
from . import results


class MainResult(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        self.shell.send(results.as_event(format_dict, is_main=True))


class Displays(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
        self.shell.send(results.as_event(data, is_main=False))

    def clear_output(self, wait: bool = False) -> None:
        """What has been sent cannot be taken back."""


class AsyncRunner:
    """Runs the cells that await. They share one loop, so that a task or a connection outlives its cell."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None  # made late, since forks cannot share one

    def __call__(self, cell: Coroutine[Any, Any, object]) -> object:
        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(cell)
        try:
            return self._loop.run_until_complete(task)
        except KeyboardInterrupt:
            task.cancel()  # or it would go on during a later cell
            return self._loop.run_until_complete(task)


class Shell(InteractiveShell):
    send: Callable[[bytes], None]

    @classmethod
    def create(cls) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False}})  # it would have a database and a thread
        shell = cls.instance(config=config, displayhook_class=MainResult, display_pub_class=Displays, colors="NoColor")
        shell.send = lambda _: None
        shell.display_page = True
        shell.loop_runner = AsyncRunner()
        shell.display_formatter.formatters[results.DATA] = results.DataFormatter(parent=shell.display_formatter)
        shell.display_formatter.active_types = shell.display_formatter.format_types
        warnings.filterwarnings("ignore", "To exit: use")
        for stream in sys.stdout, sys.stderr:
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return shell

    def init_user_ns(self) -> None:
        super().init_user_ns()
        for namespace in self.user_ns, self.user_ns_hidden:
            namespace.update(exit=sys.exit, quit=sys.exit)  # which end only the cell

    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` calls this, and needs no event loop."""

    def system(self, cmd: str) -> None:
        # IPython's own uses a terminal, which merges stderr into stdout and ends lines with \r\n.
        self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", self.var_expand(cmd, depth=1)])

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        kind, error, frames = self._get_exc_info(exc_tuple)
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("IPython.", "runcode.")):
            frames = frames.tb_next
        try:
            value = str(error)
        except Exception:
            value = "<exception str() failed>"
        self.send(events.error(kind.__name__, value, "".join(traceback.format_exception(kind, error, frames))))

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()
