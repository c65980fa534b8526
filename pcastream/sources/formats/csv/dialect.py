"""How a CSV file is laid out, judged from its first lines: separator, decimal mark, title, header and column types."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from pcastream.errors import DataError, Notice, OptionError, SourceError, quoted
from pcastream.options import ReadOptions
from pcastream.rows.schema import EMPTY, ROW_NAMES, TEXT
from pcastream.sources.shards.text_numbers import NumberStyle, decimal_marks, tidy

_SEPARATORS = ",;\t| "
_RECORDS_JUDGED = 2000
_YEARS = range(1700, 2301)


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """The layout of one text table."""

    delimiter: str
    style: NumberStyle
    lines_above: int  # the lines before the first row of data
    width: int  # cells in a line, an empty one after a trailing separator included
    names: tuple[str, ...] | None
    left_out: tuple[str | None, ...]  # for each column, why it is left out unless asked for
    notices: tuple[Notice, ...]


def is_filler(text: str, delimiter: str) -> bool:
    """Whether a line that is not as wide as the table holds nothing, or only a comment or a Markdown fence."""
    bare = text.strip(f' \t\r\n"\x1a{delimiter}')
    return not bare or bare.startswith("```") or (bare.startswith("#") and delimiter not in bare)


def records(lines: Iterator[str], delimiter: str, lines_above: int = 0) -> Iterator[Record]:
    reader, line = csv.reader(islice(lines, lines_above, None), delimiter=delimiter), lines_above
    try:
        for cells in reader:
            yield Record(line + 1, lines_above + reader.line_num, cells)
            line = lines_above + reader.line_num
    except csv.Error:  # a cell longer than Python's reader takes, which Arrow may still read
        return


def _filled(head: str, delimiter: str, lines_above: int, most: int) -> list[Record]:
    found = records(iter(io.StringIO(head, newline="")), delimiter, lines_above)
    kept = (r for r in found if any(map(str.strip, r.cells)) and not r.cells[0].startswith("```"))
    return list(islice(kept, most))


def _usual_width(found: list[Record]) -> int:
    # A title has another width and comes first, so later lines get more votes.
    votes: Counter[int] = Counter()
    for number, record in enumerate(found):
        votes[len(record.cells)] += 1 + number
    return votes.most_common(1)[0][0]


def _find_delimiter(head: str, lines_above: int) -> str:
    def merit(delimiter: str) -> tuple[float, float]:
        found = _filled(head, delimiter, lines_above, 60)
        if not found or (width := _usual_width(found)) == 1:
            return 0, 0
        regular = [record.cells for record in found if len(record.cells) == width]
        cells = [tidy(cell) for row in regular[-20:] for cell in row[:200] if cell.strip()]
        numeric = sum(bool(decimal_marks(cell)) for cell in cells) / max(1, len(cells))
        # A comma or a space also lies inside numbers and text, so it must be the better reading by a margin.
        return len(regular) / len(found) * (0.1 + numeric) * {",": 0.6, " ": 0.2}.get(delimiter, 1), width

    best = max(_SEPARATORS, key=merit)
    lines = [tidy(line) for line in head.splitlines()[lines_above:][:60] if line.strip()]
    one_column = len(lines) > 1 and all(decimal_marks(line) or line in NumberStyle().markers for line in lines[1:])
    if one_column and best not in lines[0] and not decimal_marks(lines[0]):
        return ";"  # under a single name, 1,5 is one number
    return best if merit(best)[0] else ","


class _Head:
    """The first records of a file, under a known separator."""

    def __init__(self, found: list[Record], name: str, options: ReadOptions, delimiter: str) -> None:
        self.found, self.name, self.options, self.delimiter = found, name, options, delimiter
        self.width, self.blanks = _usual_width(found), NumberStyle(na=options.na)
        self.regular = [record for record in found if len(record.cells) == self.width]
        self._tidy = {record.line: [tidy(cell) for cell in record.cells] for record in found}

    def cells(self, record: Record) -> list[str]:
        return self._tidy[record.line]

    def kinds_by_column(self, rows: list[Record]) -> list[tuple[int, int]]:
        columns = zip(*map(self.cells, rows), strict=True) if rows else [()] * self.width
        return [self.blanks.count_kinds(column) for column in columns]

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that hold numbers, going by the later rows."""
        later = self.regular[len(self.regular) // 2 :][-200:]
        return [i for i, (numbers, words) in enumerate(self.kinds_by_column(later)) if numbers and numbers >= words]

    def count_kinds(self, record: Record) -> tuple[int, int]:
        cells = self.cells(record)
        return self.blanks.count_kinds(cells[i] for i in self.numeric if i < len(cells))

    def _is_padded_title(self, record: Record) -> bool:
        """A title or a `key,value` line that a spreadsheet has padded to the table's width."""
        cells = self.cells(record)
        return self.width > 2 and not any(cells[2:]) and not decimal_marks(cells[0])

    def _is_data(self, record: Record) -> bool:
        numbers, words = self.count_kinds(record)
        return numbers > 0 and numbers >= words

    def split(self) -> tuple[Record | None, list[Record]]:
        """The header, and the records of data below it."""
        header, found = self.options.header, self.found
        if self.options.skip_rows is not None and header is not None:
            return (found[0], found[1:]) if header else (None, found)
        if not self.numeric:
            start = found.index(self.regular[0])
            return (None, found[start:]) if header is False else (found[start], found[start + 1 :])
        start = found.index(next((r for r in self.regular if self._is_data(r)), self.regular[0]))
        if self.options.skip_rows is None:
            start = self._past_metadata(start)
        above = found[:start]
        if header is False:
            return None, found[min(start, found.index(self.regular[0])) :]
        if chosen := self._header_among(above, found[start]):
            below = found[found.index(chosen) + 1 :]
            return chosen, below[1:] if below[0] is not found[start] and self._is_units(below[0]) else below
        if header or self._is_header_of_numbers(found[start], [r for r in self.regular if r.line > found[start].line]):
            return found[start], found[start + 1 :]
        return None, found[start:]

    def _past_metadata(self, start: int) -> int:
        """A line such as `Rows,150` has a number too, and gives itself away by the header that follows it."""
        for at in range(start + 1, min(start + 20, len(self.found) - 1)):
            before, record = self.found[at - 1], self.found[at]
            after_a_gap = record.line > before.last_line + 1 and self.width <= 2
            if not (self._is_padded_title(before) or len(before.cells) < self.width or self.width <= 2):
                break
            if len(record.cells) == self.width and self.count_kinds(record) == (0, len(self.numeric)):
                return at + 1 if after_a_gap or self.width > 2 else start
        return start

    def _header_among(self, above: list[Record], first: Record) -> Record | None:
        def names(record: Record) -> int:
            return len({cell for cell in self.cells(record) if cell})

        def covers(record: Record) -> bool:
            cells = self.cells(record)
            near = len(cells) == self.width or (len(cells) > 1 and abs(len(cells) - self.width) == 1)
            named = sum(bool(cells[i]) for i in self.numeric if i < len(cells)) + (len(cells) < self.width)
            return near and 2 * named > len(self.numeric) and not self._is_padded_title(record)

        candidates = list(filter(covers, above))
        if self.options.skip_rows is not None:
            return above[0] if above else None
        # A blank line ends a title, so the lines after the last one are tried first.
        gaps = [b.line for a, b in pairwise([*above, first]) if b.line > a.last_line + 1]
        for line in [*reversed(gaps), 0]:
            if after := [record for record in candidates if record.line >= line]:
                wide = [record for record in after if len(record.cells) == self.width] or after
                return (
                    wide[-1] if self.width == 1 and len(wide) > 1 and " " in wide[0].cells[0] else max(wide, key=names)
                )
        return None

    def _is_units(self, record: Record) -> bool:
        numbers, words = self.count_kinds(record)
        bracketed = any(re.fullmatch(r"\(.+\)|\[.+\]", cell) for cell in self.cells(record))
        # One word all along, such as Bad, is likelier an outage than a unit.
        found = {self.cells(record)[i] for i in self.numeric if i < len(record.cells)} - self.blanks.markers
        outage = len(found) == 1 and re.fullmatch(r"[a-z ]{3,}|#.*|i/o .*", min(found)) is not None
        return len(record.cells) == self.width and not numbers and ((words > 1 and not outage) or bracketed)

    def _is_header_of_numbers(self, first: Record, body: list[Record]) -> bool:
        def values(record: Record) -> list[float]:
            cells = (self.cells(record)[i] for i in self.numeric)
            return [float(cell.replace(",", ".")) for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]

        def is_ordered(row: list[float]) -> bool:
            return len(row) > 1 and (all(a < b for a, b in pairwise(row)) or all(a > b for a, b in pairwise(row)))

        def are_years(row: list[float]) -> bool:
            return is_ordered(row) and all(value in _YEARS for value in row[-len(row) // 2 :])

        top, rows = values(first), [values(record) for record in body[:50]]
        if len(top) > 1 and top[0] not in _YEARS and are_years(top[1:]):
            top = top[1:]
        fractions = any(value % 1 for row in rows for value in row)
        counts = top in ([*range(len(top))], [*range(1, len(top) + 1)]) and len(top) == len(self.numeric)
        unlike_the_rest = is_ordered(top) and not any(map(is_ordered, rows))
        unnamed_index = self.width > 1 and not self.cells(first)[0] and all(self.cells(r)[0] for r in body[:50])
        if are_years(top) and not any(map(are_years, rows)):
            return True
        if (len(top) >= 8 and unlike_the_rest and len(rows) > 1) or (
            unnamed_index and top[:1] == [0] and is_ordered(top)
        ):
            return True  # wavelengths, say, or pandas' own numbers
        if counts and top[0] == 0 and len(top) > 1 and fractions:
            return True
        scale = len(top) > 2 and is_ordered(top) and not any(value % 1 for value in top)
        scale = scale and len(rows) > 1 and all(any(value % 1 for value in row) for row in rows)
        if (
            self.count_kinds(first)[1]
            or scale
            or (counts and (fractions or (top[0] == 0 and len(top) > 2 and unlike_the_rest)))
        ):
            raise OptionError(
                f"Line {first.line} of {quoted(self.name)} could be column names or a row of data. "
                "Set `header` to true or false."
            )
        return False

    def decimal(self, body: list[Record], columns: list[int]) -> str | None:
        votes: Counter[str] = Counter()
        doubtful = None
        for record in body:
            for cell in (self.cells(record)[i] for i in columns):
                if "," in cell or "." in cell:
                    votes[marks := decimal_marks(cell)] += 1
                    if marks == ".," and ("," in cell or self.delimiter == ";"):
                        doubtful = doubtful or (record.line, cell)
        if votes["."] or votes[","]:
            return "," if votes[","] > votes["."] else "."
        if doubtful:
            raise OptionError(
                f"{quoted(doubtful[1])} at line {doubtful[0]} of {quoted(self.name)} could have a decimal mark or a "
                "thousands separator. Set `decimal` to '.' or ','."
            )
        return None


def sniff(head: str, name: str, options: ReadOptions) -> Dialect:
    """`head` is whole lines, with a surrogate for each byte that was not text."""
    if "\0" in head[:4] or head[:2] in ("\udcff\udcfe", "\udcfe\udcff"):
        raise _not_text(name, options)
    declared = re.match(r'"?sep=(.)"?\s*?[\r\n]', head)  # Excel's first line
    lines_above = options.skip_rows or bool(declared)
    delimiter = options.delimiter or (declared[1] if declared else _find_delimiter(head, lines_above))
    if not (found := _filled(head, delimiter, lines_above, _RECORDS_JUDGED)):
        raise DataError(f"{quoted(name)} holds no table. Check the file, and `skip_rows` if it is set.")
    table = _Head(found, name, options, delimiter)
    header, below = table.split()
    if not (body := [record for record in below if len(record.cells) == table.width]):
        raise DataError(f"{quoted(name)} has column names and no rows of data. Check the file, or set `header` false.")

    kinds_by_column = table.kinds_by_column(body)
    left_out = [
        None if numbers and numbers >= words else TEXT if words else EMPTY for numbers, words in kinds_by_column
    ]
    names = header and [cell.strip() for cell in header.cells]
    trailing = not any(table.cells(record)[-1] for record in body)
    if names:
        if re.search("[\udc80-\udcff\0]", "".join(names)):
            raise _not_text(name, options)
        names = _fitted(names, table.width, trailing, header, name)
        if names[0].lower() in ("", "unnamed: 0", "rownames") and len(names) > 1 and left_out[0] != EMPTY:
            left_out[0] = ROW_NAMES
    if trailing and not (names and names[-1]):
        left_out.pop()
    decimal = options.decimal or table.decimal(body, [i for i, reason in enumerate(left_out) if reason is None])

    notices = []
    if skipped := [r.line for r in found[: len(found) - len(below)] if r is not header]:
        text = "Skipped as a title or units, in {source:quoted}: line {lines:listed}."
        notices.append(Notice("lines_skipped", text, source=name, lines=skipped))
    if left_out == [TEXT] and not options.delimiter:
        text = "{source:quoted} reads as a single column of text. Give its `delimiter` or `encoding`."
        notices.append(Notice("single_text_column", text, source=name))
    if header is None and options.header is None:
        text = "{source:quoted} was read as having no header. If its first line is one, set `header`."
        notices.append(Notice("no_header", text, source=name))
    style, named = NumberStyle(decimal, options.na), names and tuple(names[: len(left_out)])
    return Dialect(delimiter, style, below[0].line - 1, table.width, named or None, tuple(left_out), tuple(notices))


def _fitted(names: list[str], width: int, trailing: bool, header: Record | None, name: str) -> list[str]:
    """A name for each cell of a row."""
    if len(names) == width - 1:
        return [*names, ""] if trailing else ["", *names]  # R's write.table gives row names no heading
    if len(names) < width or any(names[width:]):
        raise DataError(
            f"The header at line {header and header.line} of {quoted(name)} has {len(names)} names, and the rows have "
            f"{width} values. Mend the file, or give `delimiter` or `skip_rows`."
        )
    return names[:width]


def _not_text(name: str, options: ReadOptions) -> SourceError:
    return SourceError(f"{quoted(name)} is not {options.encoding} text. Give its `encoding`, such as utf-16 or cp1252.")
