"""A sheet of an Excel or OpenDocument workbook. It is written out as CSV, so that it is judged as a text table is."""

import json
import os
import re
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import orjson

from pcastream.disk.atomic import storage_errors
from pcastream.errors import Error, Notice, OptionError, SourceError, listed, quoted, require
from pcastream.rows.schema import Schema
from pcastream.sources.formats.csv.shard import CsvShard
from pcastream.sources.formats.workbook.error_cells import with_errors_as_text
from pcastream.sources.formats.workbook.size import held_bytes
from pcastream.sources.shards.base import OpenOptions
from pcastream.sources.shards.raw import File
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.sources.storage.memory import check_memory

_CELLS_AT_ONCE = 1 << 16


class WorkbookShard(CsvShard):
    def __init__(self, location: Location, options: OpenOptions) -> None:
        as_written = {"delimiter": ",", "quote": '"', "encoding": "utf-8", "decimal": options.decimal or "."}
        super().__init__(location, replace(options, **as_written))  # type: ignore[arg-type]
        self._memory, self._sheets, self._sheet = options.memory, list[str](), ""

    @cached_property
    def schema(self) -> Schema:
        schema = super().schema
        has_numbers = len(schema.left_out) < schema.width
        if len(self._sheets) < 2 or (has_numbers and self._options.sheet is not None):
            return schema
        text = "The workbook has the sheets {sheets:listed}, and {sheet:quoted} was read. Choose one with `sheet`."
        return replace(
            schema, notices=(*schema.notices, Notice("other_sheets", text, sheets=self._sheets, sheet=self._sheet))
        )

    @cached_property
    def _text_file(self) -> Location:
        file = File.at(self.location)
        with storage_errors("a temporary file"):
            descriptor, path = tempfile.mkstemp(".csv", "pcastream-")
            weakref.finalize(self, os.unlink, path)
            with os.fdopen(descriptor, "wb") as out:
                for rows in self._rows(file):
                    out.write(_as_csv(rows, self._options.decimal or "."))
        return LocalPath(path, self.name)

    def _rows(self, file: File) -> Iterator[list[list[Any]]]:
        calamine = require("python_calamine", "excel")
        try:
            cure = "Raise `memory`, or save the sheet as CSV, which is streamed"
            check_memory(held_bytes(file), self._memory, f"The cells of {quoted(self.name)}", cure)
            with with_errors_as_text(file) as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
                self._sheet = self._sheet_among(book.sheets_metadata, calamine)
                sheet = book.get_sheet_by_name(self._sheet)
        except (Error, KeyboardInterrupt, SystemExit):
            raise
        except calamine.PasswordError:
            raise SourceError(f"{quoted(self.name)} has a password. Save a copy without one.") from None
        except BaseException as error:  # a panic in Rust is no Exception
            raise file.damaged(error) from error
        rows = _filled_down(sheet)
        while some := list(islice(rows, 1 + _CELLS_AT_ONCE // max(1, sheet.width))):
            yield some

    def _sheet_among(self, sheets: list[Any], calamine: Any) -> str:
        names, wanted = [sheet.name for sheet in sheets], self._options.sheet
        self._sheets = names
        if wanted is None:
            shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
            return next((sheet.name for sheet in sheets if (sheet.typ, sheet.visible) == shown), names[0])
        if wanted in names:
            return str(wanted)
        if str(wanted) in map(str, range(len(names))):
            return names[int(wanted)]
        if str(wanted) in names:  # a year, say
            return str(wanted)
        raise OptionError(f"`sheet` is {quoted(wanted)}, and {quoted(self.name)} has the sheets {listed(names, 20)}.")


def _filled_down(sheet: Any) -> Iterator[list[Any]]:
    """The rows. A cell that is merged down a column, such as a group's name, gives its value to each of them."""
    merges = defaultdict[int, list[tuple[int, int]]](list)  # by first row: the column and the last row
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and sheet.start and 0 <= left - sheet.start[1] < sheet.width:
            merges[top].append((left - sheet.start[1], bottom))
    running = dict[int, tuple[int, Any]]()  # by column: the last row and the value
    for number, row in enumerate(sheet.iter_rows() if sheet.width else ()):  # older releases panic on an empty one
        for column, (bottom, value) in running.items():
            if number <= bottom and any(cell != "" for cell in row):  # an empty row stays one
                row[column] = value
        for column, bottom in merges.get(number, ()):
            running[column] = bottom, row[column]
        yield row


def _as_csv(rows: list[list[Any]], decimal: str) -> bytes:
    """By way of JSON, since orjson prints floats many times as fast as Python does."""
    text = orjson.dumps(rows, default=str).replace(b',""', b",").replace(b'[""', b"[")
    text = re.sub(rb"\\(u....|.)", lambda found: json.loads(b'"%b"' % found[0]).replace('"', '""').encode(), text)
    parts = text[2:-1].split(b'"')
    for i in range(0, len(parts), 2):  # those outside quotes
        part = parts[i].replace(b".0,", b",").replace(b".0]", b"]")  # a whole number may be a year in the header
        if decimal == ",":
            part = re.sub(rb"(-?\d+)\.([-+\de]+)", rb'"\1,\2"', part)
        parts[i] = part.replace(b"],[", b"\n").replace(b"]", b"\n")
    return b'"'.join(parts)
