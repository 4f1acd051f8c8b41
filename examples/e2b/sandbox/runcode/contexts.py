"""A context runs one cell at a time, and outlives its kernels."""

import asyncio
import os
import uuid

from . import events, languages
from .kernel import Cell, Client, Kernel, StartError


class Context:
    def __init__(self, owner: "Contexts", language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self._owner = owner
        self._language = language
        self._cwd = cwd
        self._deleted = False
        self._turn = asyncio.Lock()
        self._kernel: Kernel | None = None
        # The sandbox's variables, as the kernel was last given them.
        self._given: dict[str, str] = {}

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self._language, "cwd": self._cwd}

    async def run(self, code: str, variables: dict[str, str], client: Client) -> None:
        async with self._turn:
            if client.gone:
                return
            if self._kernel and not self._kernel.alive:
                self._stop()
                await client.send(events.output("stderr", "The context's kernel died after its last cell. Its variables are lost.\n"))
            try:
                kernel = await self._start()
            except StartError as error:
                return await client.send(events.error("KernelStartError", str(error)))

            request = languages.ALL[self._language].encode(self._cell(code, variables))
            if await kernel.run(request, client):
                return
            if kernel is self._kernel:
                self._stop()
                cause = "The context's kernel exited, was killed or ran out of memory"
            else:
                cause = f"The context was {'deleted' if self._deleted else 'restarted'}"
            await client.send(events.error("DeadKernelError", f"{cause}. Its variables are lost."))

    async def restart(self) -> None:
        self._stop()  # at once, since a cell that never ends may have the turn
        async with self._turn:
            await self._start()

    def delete(self) -> None:
        self._deleted = True
        self._stop()

    def _cell(self, code: str, variables: dict[str, str]) -> Cell:
        old, new = self._given, self._owner.variables
        self._given = new
        if old is new:
            return Cell(code, variables, changes={}, reseed=False)
        return Cell(code, variables, changes={name: os.environ.get(name) for name in old} | new, reseed=True)

    async def _start(self) -> Kernel:
        if not self._kernel and not self._deleted:
            self._kernel = await Kernel.start(languages.ALL[self._language].spawn, self._cwd)
            self._given = {}
        if self._deleted or not self._kernel:
            self._stop()
            raise StartError("The context was deleted.")
        return self._kernel

    def _stop(self) -> None:
        if self._kernel:
            self._kernel.kill()
            self._kernel = None


class Contexts:
    def __init__(self) -> None:
        self.home = os.getcwd()
        # The sandbox's variables. Each launch puts a new dict here, which is how a context notices it.
        self.variables: dict[str, str] = {}
        self.by_id: dict[str, Context] = {}
        self._default_ids: dict[str, str] = {}

    def default(self, language: str) -> Context:
        if self._default_ids.get(language) not in self.by_id:
            context = Context(self, language, self.home)
            self.by_id[context.id] = context
            self._default_ids[language] = context.id
        return self.by_id[self._default_ids[language]]

    async def create(self, language: str, cwd: str) -> Context:
        context = Context(self, language, cwd)
        await context.restart()
        self.by_id[context.id] = context
        return context

    def delete(self, context: Context) -> None:
        del self.by_id[context.id]
        context.delete()
