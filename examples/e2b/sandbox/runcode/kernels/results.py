"""Turns IPython's representations of a value into a result."""

import base64
import math
import sys
from typing import Any

from IPython.core.formatters import BaseFormatter

from .. import events

DATA = "application/vnd.sandpit.data+json"
# A larger frame has only its text and HTML, which pandas shortens.
MAX_DATA_VALUES = 100_000

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    DATA: "data",
}


class DataFormatter(BaseFormatter):
    """Gives a data frame as a list for each column."""

    def __call__(self, value: Any) -> dict[Any, list[object]] | None:
        frame_type = getattr(sys.modules.get("pandas"), "DataFrame", ())
        if not isinstance(value, frame_type) or value.size > MAX_DATA_VALUES:
            return None
        return {
            name: [None if missing else item for item, missing in zip(column.tolist(), column.isna().tolist())]
            for name, column in value.items()
        }


def as_json(value: Any) -> object:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {str(key): as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
    if type(value).__module__ == "numpy" and type(plain := value.tolist()) is not type(value):
        return as_json(plain)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def as_event(formats: dict[str, Any], is_main: bool) -> bytes:
    fields = {FIELDS[mime]: as_json(value) for mime, value in formats.items() if mime in FIELDS}
    if extra := {mime: as_json(value) for mime, value in formats.items() if mime not in FIELDS}:
        fields["extra"] = extra
    # As at E2B, the text of 'a' is a.
    if isinstance(text := fields.get("text"), str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]
    return events.event("result", is_main_result=is_main, **fields)
