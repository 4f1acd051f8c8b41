"""The routes that E2B's SDKs call, and sandpit's hooks."""

import asyncio
import json
import os
import time
from typing import Any

from . import events, languages
from .contexts import Context, Contexts
from .kernel import StartError
from .web import Connection, Refusal, Request

READY_HOOK = "/aws/lambda-microvms/runtime/v1/ready"
RUN_HOOK = "/aws/lambda-microvms/runtime/v1/run"
KEEPALIVE_SECONDS = 5


class Fields:
    """A request's JSON object. A field that is null counts as absent."""

    def __init__(self, request: Request) -> None:
        try:
            self._values: dict[str, Any] = json.loads(request.body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"The body is not JSON: {error}") from None
        if not isinstance(self._values, dict):
            raise Refusal(400, "The body must be a JSON object.")

    def text(self, name: str) -> str | None:
        value = self._values.get(name)
        if value is not None and not isinstance(value, str):
            raise Refusal(400, f"{name} must be a string.")
        return value

    def variables(self, name: str) -> dict[str, str]:
        variables = self._values.get(name) or {}
        if not isinstance(variables, dict):
            raise Refusal(400, f"{name} must be an object.")
        for key, value in variables.items():
            if not key or "=" in key or not isinstance(value, str) or "\0" in key + value:
                raise Refusal(400, f"{name} has {key!r}. A variable needs a name with no '=', and a string with no NUL.")
        return variables

    def language(self) -> str:
        name = (self.text("language") or "python").lower()
        name = languages.ALIASES.get(name, name)
        if name not in languages.ALL:
            raise Refusal(400, f"The language {name!r} is not supported. Use one of: {', '.join(languages.ALL)}.")
        return name


class Stream:
    """The reply to /execute."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._last_sent = time.monotonic()
        connection.start_stream()

    @property
    def gone(self) -> bool:
        return self._connection.gone

    async def send(self, line: bytes) -> None:
        self._last_sent = time.monotonic()
        await self._connection.send(line)

    async def keep_alive_until(self, task: asyncio.Task[None]) -> None:
        while not task.done():
            if (left := self._last_sent + KEEPALIVE_SECONDS - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)
            else:
                await self.send(events.event("keepalive"))
        task.result()

    async def end(self) -> None:
        await self.send(events.event("end_of_execution"))
        await self._connection.send(b"")


class Api:
    def __init__(self) -> None:
        self.ready = False
        self._contexts = Contexts()

    async def handle(self, request: Request, connection: Connection) -> None:
        if (request.method, request.path) == ("POST", "/execute"):
            return await self._execute(Fields(request), connection)
        try:
            connection.reply(await self._answer(request))
        except StartError as error:
            raise Refusal(500, str(error)) from None

    async def _answer(self, request: Request) -> object:
        match request.method, *request.path.split("/")[1:]:
            case "POST", *_ if request.path == RUN_HOOK:
                self._launched(Fields(request))
            case "POST", *_ if request.path == READY_HOOK:
                if not self.ready:
                    raise Refusal(503, "Python's kernel is warming up.")
            case "GET", "contexts":
                return [context.describe() for context in self._contexts.by_id.values()]
            case "POST", "contexts":
                return (await self._create(Fields(request))).describe()
            case "POST", "contexts", context_id, "restart":
                await self._find(context_id).restart()
            case "DELETE", "contexts", context_id:
                self._contexts.delete(self._find(context_id))
            case _:
                raise Refusal(404, f"The interpreter has no route {request.method} {request.path}.")
        return {}

    def _launched(self, fields: Fields) -> None:
        # Each kernel learns of this with its next cell, so a busy one cannot delay the hook.
        self._contexts.variables = {
            "E2B_SANDBOX": "true",
            "E2B_SANDBOX_ID": fields.text("microvmId") or "",
            "E2B_TEMPLATE_ID": os.environ.get("AWS_LAMBDA_MICROVM_IMAGE_NAME", ""),
            **fields.variables("environment"),
        }

    def _find(self, context_id: str) -> Context:
        if context := self._contexts.by_id.get(context_id):
            return context
        raise Refusal(404, f"The context {context_id} was not found. It may have been deleted.")

    async def _create(self, fields: Fields) -> Context:
        cwd = os.path.join(self._contexts.home, fields.text("cwd") or self._contexts.home)
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            raise Refusal(400, f"The cwd {cwd} is not a directory that this user may enter. Make it first, or choose another.")
        return await self._contexts.create(fields.language(), cwd)

    async def _execute(self, fields: Fields, connection: Connection) -> None:
        code, context_id, variables = fields.text("code"), fields.text("context_id"), fields.variables("env_vars")
        if code is None:
            raise Refusal(400, "code is required.")
        if context_id and fields.text("language"):
            raise Refusal(400, "Give either context_id or language, not both.")
        context = self._find(context_id) if context_id else self._contexts.default(fields.language())

        stream = Stream(connection)
        await stream.keep_alive_until(asyncio.create_task(context.run(code, variables, stream)))
        await stream.end()
