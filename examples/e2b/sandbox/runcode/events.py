"""The lines of the reply to /execute."""

import json
from datetime import datetime, timezone


def event(kind: str, **fields: object) -> bytes:
    # Only ASCII, since Python's SDK also ends a line at characters such as U+2028.
    return json.dumps({"type": kind, **fields}, allow_nan=False).encode() + b"\n"


def output(stream: str, text: str) -> bytes:
    return event(stream, text=text, timestamp=datetime.now(timezone.utc).isoformat())


def error(name: str, value: str, traceback: str = "") -> bytes:
    return event("error", name=name, value=value, traceback=traceback or f"{name}: {value}")
