"""A sheet of an Excel or OpenDocument workbook. It is written out as CSV, so that it is judged as a text table is."""

import json
import os
import re
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import orjson

from pcastream.disk.atomic import storage_errors
from pcastream.errors import Error, OptionError, SourceError, listed, quoted, require
from pcastream.sources.formats.csv.shard import CsvShard
from pcastream.sources.formats.npz import open_zip
from pcastream.sources.shards.base import OpenOptions
from pcastream.sources.shards.raw import File
from pcastream.sources.storage.compression import check_unpacked
from pcastream.sources.storage.location import LocalPath, Location
from pcastream.sources.storage.memory import check_memory

_CELLS_AT_ONCE = 1 << 16
# calamine holds a sheet whole: so much for each cell between its corners, and for each byte of its XML or binary parts.
_CELL_BYTES, _HELD_PER_XML_BYTE, _HELD_PER_BINARY_BYTE = 32, 2.5, 12
_CORNER = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')


class WorkbookShard(CsvShard):
    def __init__(self, location: Location, options: OpenOptions) -> None:
        as_written = {"delimiter": ",", "quote": '"', "encoding": "utf-8", "decimal": options.decimal or "."}
        super().__init__(location, replace(options, **as_written))  # type: ignore[arg-type]
        self._memory = options.memory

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
            self._check_size(file)
            with self.location.open() as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
                sheet = book.get_sheet_by_name(self._sheet_among(book.sheets_metadata, calamine))
        except (Error, KeyboardInterrupt, SystemExit):
            raise
        except calamine.PasswordError:
            raise SourceError(f"{quoted(self.name)} has a password. Save a copy without one.") from None
        except BaseException as error:  # a panic in Rust is no Exception
            raise file.damaged(error) from error
        rows = sheet.iter_rows()
        while some := list(islice(rows, 1 + _CELLS_AT_ONCE // max(1, sheet.width))):
            yield some

    def _sheet_among(self, sheets: list[Any], calamine: Any) -> str:
        names, wanted = [sheet.name for sheet in sheets], self._options.sheet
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

    def _check_size(self, file: File) -> None:
        held = float(_HELD_PER_BINARY_BYTE * file.entry.size)
        if file.read(0, 2) == b"PK":
            archive = open_zip(file)
            parts = sorted(archive.infolist(), key=lambda info: info.file_size)
            sheets = [info for info in parts if re.search(r"(?i)worksheets/[^/]*\.xml$", info.filename)]
            cells = max((_cells_spanned(archive, info, file.location) for info in sheets), default=0)
            check_unpacked(file.location, 8 * cells)
            largest = sum(info.file_size for info in parts if info not in sheets[:-1])
            per_byte = _HELD_PER_BINARY_BYTE if parts[-1].filename.endswith(".bin") else _HELD_PER_XML_BYTE
            held = file.entry.size + max(per_byte * largest, _CELL_BYTES * cells)
        cure = "Raise `memory`, or save the sheet as CSV, which is streamed"
        check_memory(held, self._memory, f"The cells of {quoted(self.name)}", cure)


def _cells_spanned(archive: zipfile.ZipFile, info: zipfile.ZipInfo, location: Location) -> int:
    """The cells up to a sheet's farthest value. One stray value in a far corner would take gigabytes."""

    def spanned(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
        letters = max((letters.rjust(3, b"@") for letters in {letters for letters, _ in cells}), default=b"")
        columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
        return max((int(row) for row in {row for _, row in cells}), default=0), columns

    with archive.open(info) as xml:
        part = xml.read(1 << 20)
        rows, columns = spanned(_CORNER.findall(part)[:1])
        # The declared corner counts empty cells that have a style, and an upload's is not trusted.
        if location.identity and 0 < rows * columns <= info.file_size:
            return rows * columns
        rows = columns = 0
        while part:
            rows, columns = map(max, (rows, columns), spanned(_FILLED_CELL.findall(part)))
            part = (more := xml.read(1 << 20)) and part[-200:] + more
    return rows * columns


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
