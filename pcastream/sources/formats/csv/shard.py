"""A CSV file. Arrow parses it a segment at a time: plain numbers as such, and any others as text for the workers."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pcastream.errors import DataError, Error, Notice, SourceError, quoted
from pcastream.options import ReadOptions, format_size
from pcastream.rows.batch import Batch
from pcastream.rows.schema import EMPTY, TEXT, Schema
from pcastream.sources.formats.csv.dialect import Dialect, is_filler, records, sniff
from pcastream.sources.formats.csv.segments import EndlessRowError, in_order, segments
from pcastream.sources.shards.base import Block, FileShard, Layout, Selection
from pcastream.sources.shards.table import TableColumn, TableReader
from pcastream.sources.shards.text_numbers import tidy
from pcastream.sources.storage.location import Location

_HEAD = 1 << 17
_LONGEST_LINE = 1 << 25
_TOTAL = re.compile(r"(grand |sub)?(total[es]?|totaal|sum|summe|somme|suma|gesamt|average|mean|mittelwert|moyenne):?")
_FOOTER_ROWS = 6


class CsvShard(FileShard):
    def __init__(self, location: Location, options: ReadOptions) -> None:
        super().__init__(location)
        self._options, self.portable, self._keeps_empty_rows = options, False, False

    def keep_empty_rows(self) -> None:
        self._keeps_empty_rows = True

    @property
    def _lines_above(self) -> int:
        above, empty = self._dialect.lines_above, self._dialect.delimiter * (self._dialect.width - 1) or '""'
        while self._keeps_empty_rows and above and self._head[0][above - 1].rstrip("\r\n") == empty:
            above -= 1
        return above

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self._options.encoding == "utf-8" else self._options.encoding
        try:
            with self.location.open() as file:
                stream = pa.input_stream(file, compression="gzip" if self.name.lower().endswith(".gz") else None)
                # A byte that is not text does no harm in a column that is left out.
                yield io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
        except Error:
            raise
        except UnicodeError:
            raise SourceError(
                f"{quoted(self.name)} is not {self._options.encoding} text. Give its `encoding`."
            ) from None
        except (pa.ArrowException, OSError) as error:
            raise SourceError(
                f"{quoted(self.name)} cannot be read as CSV: {quoted(str(error))}. Check that the file is whole."
            ) from error

    @cached_property
    def _head(self) -> tuple[list[str], bool]:
        """The first lines, and whether they are the whole file."""
        lines: list[str] = []
        size, least = 0, 30 + (self._options.skip_rows or 0)
        with self._text() as text:
            while line := text.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    raise SourceError(
                        f"{quoted(self.name)} has a line longer than 32 MiB, the limit. Is it a CSV file?"
                    )
                lines.append(line)
                if (size := size + len(line)) > _HEAD and (
                    len(lines) >= least or (size > 16 * _HEAD and len(lines) > 3)
                ):
                    return lines, False
        return lines, True

    @cached_property
    def _dialect(self) -> Dialect:
        return sniff("".join(self._head[0]), self.name, self._options)

    @cached_property
    def _table(self) -> TableReader:
        dialect = self._dialect
        reasons = dict(enumerate(dialect.left_out))
        # A column that is blank in the first lines is known only by what comes later.
        undecided = {i for i, reason in reasons.items() if reason == EMPTY}
        for batch in self._batches() if undecided else ():
            for i in sorted(undecided):
                cells = pc.unique(batch.column(i)).cast(pa.binary()).to_pylist()
                numbers, words = dialect.style.count_kinds(tidy(cell.decode(errors="replace")) for cell in cells)
                if numbers or words:
                    reasons[i] = None if numbers >= words else TEXT
                    undecided.remove(i)
            if not undecided:
                break
        names = dialect.names or tuple(map(str, reasons))
        return TableReader(
            tuple(TableColumn(names[i], left_out=reason) for i, reason in reasons.items()), dialect.style
        )

    @cached_property
    def schema(self) -> Schema:
        return self._table.schema(self._dialect.notices, named=self._dialect.names is not None)

    @property
    def rows(self) -> None:
        return None

    @cached_property
    def _segment_size(self) -> int:
        return max(1 << 20, 8 * max(map(len, self._head[0])), min(4 << 20, 2048 * self._dialect.width))

    def layout(self, selection: Selection) -> Layout:
        lines = self._head[0][self._dialect.lines_above :]
        line = sum(map(len, lines)) / len(lines) + 4 * self._dialect.width
        segment = _HEAD if self._head[1] else self._segment_size
        row_bytes = 2 * line + 24 * len(selection.columns) + 200 * len(selection.extras)
        return Layout(1, row_bytes, 20 * segment, shared=24 * segment + (8 << 20), by_column=True)

    def _batches(self, numeric: Collection[int] = (), threads: int = 1) -> Iterator[Any]:
        """The rows that hold anything: `numeric` as floats up to a segment with other cells there, then all text."""
        dialect, size = self._dialect, self._segment_size
        floats = {str(i): pa.float64() for i in numeric if dialect.style.decimal != ","}
        with self._text() as text:
            for _ in range(self._lines_above):
                text.readline()
            tasks = (partial(self._parsed, part, floats) for part in segments(text, dialect.delimiter, size, 2 * size))
            try:
                for batches, took_floats in in_order(tasks, threads):
                    floats = floats if took_floats else {}
                    yield from batches
            except pa.ArrowInvalid:
                self._refuse_misfit()
                raise
            except EndlessRowError as endless:
                raise SourceError(
                    f"{quoted(self.name)} has an unclosed quote, or a row longer than {format_size(2 * size)}, "
                    f"at {quoted(str(endless))}. Mend or remove that row."
                ) from None

    def _parsed(self, segment: bytes, floats: dict[str, Any]) -> tuple[list[Any], bool]:
        dialect = self._dialect

        def on_misfit(row: Any) -> str:
            return "skip" if is_filler(row.text, dialect.delimiter) else "error"

        names = list(map(str, range(dialect.width)))
        read = csv.ReadOptions(use_threads=False, block_size=len(segment) + 1, column_names=names)
        parse = csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_misfit)
        types = dict.fromkeys(names, pa.string()) | floats
        convert = csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""])
        try:
            batches = csv.read_csv(pa.BufferReader(segment), read, parse, convert).to_batches()
        except pa.ArrowInvalid:
            if not floats:
                raise
            return self._parsed(segment, {})
        return list(filter(len, batches if self._keeps_empty_rows else map(_without_blank_rows, batches))), bool(floats)

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells. It is slow, and serves messages alone."""
        dialect = self._dialect
        with self._text() as text:
            for line, _, cells in records(text, dialect.delimiter, self._lines_above):
                filler = len(cells) != dialect.width and is_filler(dialect.delimiter.join(cells), dialect.delimiter)
                counts = any(map(str.strip, cells)) or (self._keeps_empty_rows and len(cells) == dialect.width)
                if counts and not filler and not (len(cells) == 1 and cells[0].startswith("```")):
                    yield line, cells

    def _refuse_misfit(self) -> None:
        for line, cells in self._lines():
            if len(cells) != self._dialect.width:
                raise DataError(
                    f"Line {line} of {quoted(self.name)} has {len(cells)} values where the table has "
                    f"{self._dialect.width}: {quoted(self._dialect.delimiter.join(cells))}. Mend or remove the line."
                )

    def place(self, row: int) -> str:
        found = next(islice(self._lines(), row, None), None)
        return f"line {found[0]} of {quoted(self.name)}" if found else f"row {row} of {quoted(self.name)}"

    def _without_total(self, batch: Any) -> tuple[Any, Counter[Notice]]:
        """A spreadsheet often ends in the sum or mean of its rows, and a footnote below."""

        def texts(rows: Any, columns: list[int]) -> list[list[str]]:
            cells = (rows.column(i).cast(pa.string()).cast(pa.binary()).to_pylist() for i in columns)
            return [[tidy((cell or b"").decode(errors="replace")) for cell in row] for row in zip(*cells, strict=True)]

        labels = [i for i, field in enumerate(self._table.fields) if field.left_out or i == 0]
        others = [i for i in range(len(self._table.fields)) if i not in labels]
        start = max(0, len(batch) - _FOOTER_ROWS)
        end, tail, above = len(batch), batch.slice(start), batch.slice(max(0, start - 2000))
        words = [next(filter(None, cells), "") for cells in texts(tail, labels)]
        for row in reversed(range(len(tail))):
            if _TOTAL.fullmatch(words[row]) and sum(words[row] in cells for cells in texts(above, labels)) == 1:
                end = start + row
            elif any(map(any, texts(tail.slice(row, 1), others))) or not others:
                break
        text = "Rows left out as totals: {count:,}, at the end of {source:quoted}. To keep one, change its label."
        return batch.slice(0, end), +Counter({Notice("totals_left_out", text, source=self.name): len(batch) - end})

    def blocks(self, selection: Selection, start: int, rows: int) -> Iterator[Block]:
        position, gathered = 0, []
        as_text = {position for position, numeric in selection.extras.values() if not numeric}
        batches = self._batches({*selection.columns.tolist(), *selection.extra_positions} - as_text, selection.threads)
        batch = next(batches, None)
        while batch is not None:
            following, counts = next(batches, None), Counter[Notice]()
            if following is None:
                batch, counts = self._without_total(batch)
            skipped = min(max(0, start - position), len(batch))
            gathered.append(batch.slice(skipped))
            position += len(batch)
            count = sum(map(len, gathered))
            if following is None or count + len(following) > rows or following.schema != batch.schema:
                table = pa.Table.from_batches(gathered)
                for low in range(0, count, rows):
                    part, first = table.slice(low, rows), position - count + low
                    read = partial(self._read, part, first, selection, counts if low + rows >= count else Counter())
                    yield Block(first, first + len(part), read, held=part.nbytes)
                gathered = []
            batch = following

    def _read(self, text: Any, first_row: int, selection: Selection, counts: Counter[Notice]) -> Iterator[Batch]:
        columns = {str(i): text.column(i).combine_chunks() for i in self._table.needed(selection)}
        batch = self._table.batch(
            pa.record_batch(columns), len(text), selection, lambda row: self.place(first_row + row)
        )
        yield replace(batch, counts=counts)


def _without_blank_rows(batch: Any) -> Any:
    blank = None
    for column in batch.columns:
        if pa.types.is_string(column.type):
            cells = pc.ascii_trim_whitespace(column)
            empty = pc.equal(pc.binary_length(cells), 0)
            empty = pc.or_(empty, pc.starts_with(cells, "```")) if batch.num_columns == 1 else empty
        else:
            empty = column.is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))
