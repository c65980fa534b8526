"""The memory that a workbook will take, found before calamine opens it.

calamine holds every cell between a sheet's corners, so one stray value in a far corner would take gigabytes.
"""

import re
import zipfile
from typing import IO
from xml.parsers import expat

from pcastream.sources.formats.npz import open_zip
from pcastream.sources.shards.raw import File
from pcastream.sources.storage.compression import check_unpacked

_CELL_BYTES, _HELD_PER_XML_BYTE, _HELD_PER_BINARY_BYTE = 32, 2.5, 12
_CORNER = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')
_QUICK_TO_PARSE = 4 << 20


def is_zipped(file: File) -> bool:
    return file.read(0, 2) == b"PK"


def is_excel_sheet(part: str) -> bool:
    return bool(re.search(r"(?i)worksheets/[^/]*\.xml$", part))


def held_bytes(file: File) -> float:
    """It refuses an upload that unpacks past the limit."""
    if not is_zipped(file):
        return _HELD_PER_BINARY_BYTE * file.entry.size
    archive, is_stored = open_zip(file), file.location.identity is not None
    parts = sorted(archive.infolist(), key=lambda info: info.file_size)
    sheets = [info for info in parts if is_excel_sheet(info.filename)]
    cells = max((_excel_cells(archive, info, trusted=is_stored) for info in sheets), default=0)
    for info in parts:
        if info.filename == "content.xml" and (info.file_size < _QUICK_TO_PARSE or not is_stored):
            with archive.open(info) as xml:
                cells = 2 * _open_document_cells(xml)  # they are copied once
    check_unpacked(file.location, 8 * cells)
    one_sheet = sum(info.file_size for info in parts if info not in sheets[:-1])
    per_byte = _HELD_PER_BINARY_BYTE if parts[-1].filename.endswith(".bin") else _HELD_PER_XML_BYTE
    return file.entry.size + max(per_byte * one_sheet, _CELL_BYTES * cells)


def _far_corner(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The rows and columns that reach all these cells, each given as its letters and its number."""
    letters = max((letters.rjust(3, b"@") for letters in {letters for letters, _ in cells}), default=b"")
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
    return max((int(row) for row in {row for _, row in cells}), default=0), columns


def _excel_cells(archive: zipfile.ZipFile, info: zipfile.ZipInfo, *, trusted: bool) -> int:
    with archive.open(info) as xml:
        part = xml.read(1 << 20)
        rows, columns = _far_corner(_CORNER.findall(part)[:1])
        # The declared corner counts empty cells that have a style, so a far one says little.
        if trusted and rows * columns <= info.file_size:
            return rows * columns
        rows = columns = 0
        while part:
            rows, columns = map(max, (rows, columns), _far_corner(_FILLED_CELL.findall(part)))
            part = (more := xml.read(1 << 20)) and part[-200:] + more
    return rows * columns


def _open_document_cells(xml: IO[bytes]) -> int:
    """Of all the sheets, which calamine reads together. A row or a cell may stand for many like it."""
    corners, row, column = list[tuple[int, int]](), 0, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        if tag == "table:table":
            corners.append((row := 0, 0))
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag.endswith("table-cell") and corners:
            column += int(attributes.get("table:number-columns-repeated", 1))
            if any(name.startswith(("office:", "table:formula")) for name in attributes):
                corners[-1] = row, max(column, corners[-1][1])

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.ParseFile(xml)
    return sum(rows * columns for rows, columns in corners)
