"""A submission: a request's query and body, read within the limits and parsed into one set of options."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from pcastream.errors import DataError, OptionError, listed, quoted
from pcastream.operations.hosting import Rows, Upload, npy_values, upload_format
from pcastream.options import RunOptions, format_size
from pcastream_service import json_bodies
from pcastream_service.limits import check_size
from pcastream_service.problems import HttpError

JSON, CSV, NPY, FORM = "application/json", "text/csv", "application/x-npy", "multipart/form-data"
FILE = "application/octet-stream"
_REPEATABLE = {"source", "models", "columns", "exclude", "targets", "keep", "na"}
_BODY = "request body"
_STEP = 1 << 18

Pairs = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Submission:
    """What a client sent. A job keeps it as it is, and parses it again."""

    query: Pairs
    media: str = JSON
    body: bytes = b""
    file_name: str = _BODY

    def options(self, matrix: str = "rows") -> dict[str, Any]:
        """A body that is not JSON becomes the option `matrix`."""
        given = _merged(self.query) if self.query else {}
        if self.media == JSON:
            body = json_bodies.parse(self.body, verbatim="keep" in given) if self.body else {}
        else:
            body = {matrix: self._rows()}
        for name, value in body.items():
            if value is not None and given.setdefault(name, value) is not value:
                if str(given[name]) != (str(value).lower() if isinstance(value, bool) else str(value)):
                    raise OptionError(f"{quoted(name)} differs between the query and the body. Give it once.")
            elif value is None:
                given.setdefault(name, None)
        return given

    def _rows(self) -> Rows | Upload:
        if self.media == NPY:
            array = npy_values(Upload(memoryview(self.body), self.file_name))
            if len(array.shape) < 2:
                raise DataError(f"The array has shape {array.shape}. Give a row for each observation, even for one.")
            check_size(array.shape[0])
            return Rows(array)
        if self.media == CSV:
            if upload_format(Upload(self.body, _BODY)).name in ("npy", "parquet"):
                raise DataError(f"The body is not CSV, though its Content-Type is {CSV}. Give the right type.")
            check_size(max(self.body.count(b"\n"), self.body.count(b"\r")) - 1)
        return Upload(self.body, self.file_name)


def _merged(pairs: Pairs) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    for name, values in found.items():
        if name not in _REPEATABLE and len(set(values)) > 1:
            raise OptionError(f"{quoted(name)} is given more than once, with different values. Give it once.")
    return {name: values if len(values) > 1 and name in _REPEATABLE else values[0] for name, values in found.items()}


def check_known(given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        if unknown[0] in RunOptions.declared():
            raise OptionError(f"`{unknown[0]}` is the operator's, as PCASTREAM_{unknown[0].upper()}. Leave it out.")
        raise OptionError(f"Unknown option {listed(unknown)}. This route takes: {', '.join(known) or 'none'}.")


def _pairs(request: Request) -> list[tuple[str, str]]:
    if not (query := request.scope["query_string"]):
        return []
    try:
        return parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise OptionError("The query string is not UTF-8. Encode it so.") from None


def query_of(request: Request, *known: str) -> dict[str, Any]:
    """The options of a route that takes no body."""
    given = _merged(_pairs(request))
    check_known(given, known)
    return given


def header(request: Request, name: bytes) -> str:
    return request.scope["header_values"].get(name, b"").decode("latin-1")


async def receive(request: Request, most_bytes: int, accepted: Collection[str]) -> Submission:
    if int(header(request, b"content-length") or 0) > most_bytes:
        raise _too_large(most_bytes)
    parts, size, more = [], 0, True
    while more:
        if (message := await request.receive())["type"] != "http.request":
            raise HttpError(400, "incomplete_body", "The connection closed before the body ended. Send it again.")
        parts.append(message["body"])
        size, more = size + len(parts[-1]), message.get("more_body", False)
        if size > most_bytes:
            raise _too_large(most_bytes)
    # Another site's page can send a form or plain text unasked, and JSON it cannot.
    media = header(request, b"content-type").partition(";")[0].strip().lower() or (FILE if size else JSON)
    if media not in accepted:
        raise HttpError(
            415, "unsupported_media_type", f"The body is {quoted(media)}. Set Content-Type to: {', '.join(accepted)}."
        )
    if header(request, b"content-encoding") not in ("", "identity"):
        raise HttpError(415, "unsupported_media_type", "The body has a Content-Encoding. Send it uncompressed.")
    body = b"".join(parts)
    return await _from_form(request, body) if media == FORM else Submission(_pairs(request), media, body)


def _too_large(most_bytes: int) -> HttpError:
    return HttpError(
        413,
        "body_too_large",
        f"The body is past the limit of {format_size(most_bytes)}. "
        "Send fewer rows at a time, give a `source`, or have the operator raise PCASTREAM_MAX_BODY.",
    )


async def _from_form(request: Request, body: bytes) -> Submission:
    async def steps() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(body), _STEP):
            yield body[start : start + _STEP]
            await asyncio.sleep(0)

    try:
        form = await MultiPartParser(request.headers, steps(), max_files=1, max_fields=100).parse()
    except (MultiPartException, ValueError, LookupError) as error:
        cause = quoted(getattr(error, "message", "it is malformed"))
        raise HttpError(400, "invalid_form", f"The form cannot be read: {cause}. Send one file, as `file`.") from None
    try:
        pairs = _pairs(request) + [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
        file = next((value for _, value in form.multi_items() if not isinstance(value, str)), None)
        if file is None:
            raise OptionError("The form has no file. Send one, as with curl -F file=@table.csv, or send JSON.")
        return Submission(pairs, FILE, await file.read(), (file.filename or _BODY)[-200:])
    finally:
        await form.close()
