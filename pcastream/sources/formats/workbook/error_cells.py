"""Error cells, such as #DIV/0!, retyped as text. calamine would give them as empty cells, or as zeros."""

import io
import re
import zipfile
from typing import IO

from pcastream.sources.formats.npz import open_zip
from pcastream.sources.formats.workbook.size import is_excel_sheet, is_zipped
from pcastream.sources.shards.raw import File

_EXCEL_ERROR = re.compile(rb"""t="e"(?<=\st="e")(?=[^<>]*>)""")  # in a tag. The literal comes first, for speed
_OPEN_DOCUMENT_ERROR = b'value-type="error"'
_OPEN_DOCUMENT_CELL = re.compile(rb"<table:table-cell\s[^<>]*?%b[^<>]*?(?=/?>)" % _OPEN_DOCUMENT_ERROR)
_VALUE = re.compile(rb'\s\w+:(?:string-value|value|value-type)="[^"]*"')


def _retyped(archive: zipfile.ZipFile, name: str) -> bytes | None:
    """A part of the workbook; None if it has no error cell."""
    if is_excel_sheet(name) and b't="e"' in (xml := archive.read(name)):
        return _EXCEL_ERROR.sub(b't="str"', xml)
    if name == "content.xml" and _OPEN_DOCUMENT_ERROR in (xml := archive.read(name)):
        return _OPEN_DOCUMENT_CELL.sub(lambda tag: _VALUE.sub(b"", tag[0]) + b' office:value-type="string"', xml)
    return None


def with_errors_as_text(file: File) -> IO[bytes]:
    """The file itself, if it has no error cell or is in one of Excel's binary formats."""
    if not is_zipped(file):
        return file.location.open()
    archive = open_zip(file)
    if not any(_retyped(archive, name) for name in archive.namelist()):
        return file.location.open()
    with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
        for name in dict.fromkeys(archive.namelist()):
            out.writestr(name, _retyped(archive, name) or archive.read(name))
    copy.seek(0)
    return copy
