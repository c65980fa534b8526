"""How a CSV file is laid out, judged from its first lines: separator, decimal mark, title, header and column types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from pcastream.errors import DataError, Notice, SourceError, quoted
from pcastream.options import ReadOptions
from pcastream.rows.schema import EMPTY, ROW_NAMES, TEXT, TableReading
from pcastream.sources.formats.csv.head import Head, is_year
from pcastream.sources.formats.csv.splitting import RECORDS_JUDGED, Record, Splitting, find_splitting, usual_width
from pcastream.sources.shards.text_numbers import NumberStyle, decimal_marks


@dataclass(frozen=True)
class Dialect:
    """The layout of one text table."""

    splitting: Splitting
    style: NumberStyle
    header_line: int | None
    lines_above: int  # the lines before the first row of data
    width: int  # cells in a line, an empty one after a trailing separator included
    names: tuple[str, ...] | None
    left_out: tuple[str | None, ...]  # for each column, why it is left out unless asked for
    signs: dict[int, str]  # the columns whose numbers all have a sign such as %
    notices: tuple[Notice, ...]
    starts_with_dashes: bool  # the first row may be one of units, or of missing values

    def described(self) -> TableReading:
        delimiter = "whitespace" if self.splitting.runs else self.splitting.delimiter
        return TableReading(delimiter, self.style.decimal or ".", self.header_line, self.lines_above + 1)


class NoRowsError(DataError):
    """The file is empty, or holds only a header."""


def sniff(lines: list[str], name: str, options: ReadOptions) -> Dialect:
    """`lines` are the file's first, with a surrogate for each byte that was not text."""
    start = "".join(lines[:4])
    if "\0" in start[:4] or start[:2] in ("\udcff\udcfe", "\udcfe\udcff"):
        raise _not_text(name, options)
    declared = re.match(r'"?sep=(.)"?\s*?[\r\n]', start)  # Excel's first line
    lines_above = options.skip_rows or bool(declared)
    splitting = find_splitting(
        lines, lines_above, options.delimiter or (declared[1] if declared else None), options.quote
    )
    if not (found := splitting.filled_records(lines, lines_above, RECORDS_JUDGED)):
        raise NoRowsError(f"{quoted(name)} holds no table. Check the file, and `skip_rows` if it is set.")
    found = _without_comment_marks(found)
    if splitting.delimiter == " ":
        found = _with_whole_titles(found, lines)
    table = Head(lines, found, name, options, splitting.delimiter)
    header, below = table.split()
    if not (body := [record for record in below if len(record.cells) == table.width]):
        raise NoRowsError(
            f"{quoted(name)} has column names and no rows of data. Check the file, or set `header` false."
        )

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

    signs = {i: sign for i, sign in table.signs.items() if i < len(left_out) and left_out[i] is None}
    notices = list(_notices(table, header, below))
    if left_out == [TEXT] and not options.delimiter:
        text = "{source:quoted} reads as a single column of text. Give its `delimiter` or `encoding`."
        notices.append(Notice("single_text_column", text, source=name))
    if signs:
        text = "Read without their signs {signs:listed}, so that 5% is 5: the columns {columns:listed}."
        columns = [names[i] if names else i for i in signs]
        notices.append(Notice("signs_dropped", text, signs=sorted({*signs.values()}), columns=columns))
    return Dialect(
        splitting,
        NumberStyle(decimal, options.na),
        header.line if header else None,
        below[0].line - 1,
        table.width,
        tuple(names[: len(left_out)]) if names else None,
        tuple(left_out),
        signs,
        tuple(notices),
        starts_with_dashes=all(set(table.cells(body[0])[i]) == {"-"} for i in table.numeric or [0]),
    )


def _without_comment_marks(found: list[Record]) -> list[Record]:
    """NumPy writes a header as `# a b`, which has one cell too many."""
    width = usual_width(found)
    comments = list(takewhile(lambda record: record.cells[0].startswith("#"), found))
    bare = [r._replace(cells=r.cells[1:]) if r.cells[0] == "#" and len(r.cells) == width + 1 else r for r in comments]
    return bare + found[len(comments) :]


def _with_whole_titles(found: list[Record], lines: list[str]) -> list[Record]:
    """Spaces split a title into cells too. Above rows that are aligned or quoted, plain words are one cell again."""

    def is_prose(record: Record) -> bool:
        words = sum(not decimal_marks(cell) for cell in record.cells)
        return 2 * words > len(record.cells) and not is_laid_out(record)

    def is_laid_out(record: Record) -> bool:
        return re.search(r'^\s|\s\s|\t|"', lines[record.line - 1].rstrip()) is not None

    titles = list(takewhile(is_prose, found))
    if not titles or not (rows := found[len(titles) :]) or 2 * sum(map(is_laid_out, rows)) <= len(rows):
        return found
    # The last may be the header after all, if it has a name for each column and numbers follow it.
    names, first = titles[-1].cells, rows[0].cells
    fits = len(first) == usual_width(rows) and len(names) + (first[0] == "1") >= len(first) >= len(names)
    if fits and not any(map(decimal_marks, names)) and any(decimal_marks(c) and not is_year(c) for c in first):
        titles.pop()
    return [title._replace(cells=[" ".join(title.cells)]) for title in titles] + found[len(titles) :]


def _notices(table: Head, header: Record | None, below: list[Record]) -> Iterator[Notice]:
    """What was guessed about the lines above the data."""
    name, guessed = table.name, table.options.header is None
    if skipped := [r.line for r in table.found[: len(table.found) - len(below)] if r is not header]:
        text = "Skipped as a title or units, in {source:quoted}: line {lines:listed}."
        yield Notice("lines_skipped", text, source=name, lines=skipped)
    if guessed and header is None:
        text = "{source:quoted} was read as having no header. If its first line is one, set `header`."
        if table.delimiter == "," and table.width == 2 and all(decimal_marks(",".join(r.cells)) for r in below):
            text += " If its commas are decimal marks, set `delimiter` to ';'."
        yield Notice("no_header", text, source=name)
    elif guessed and header and table.cells(header)[0] != "0" and all(map(decimal_marks, table.cells(header))):
        text = "Line {line} of {source:quoted} was read as the header. If it is a row of data, set `header` false."
        yield Notice("header_of_numbers", text, source=name, line=header.line)
    elif guessed and header and (effect := _effect_if_a_title(table, header, below)):
        text = "Line {line} of {source:quoted} was read as the header, so {effect}. If it is a title, set `skip_rows`."
        yield Notice("header_or_title", text, source=name, line=header.line, effect=effect)


def _effect_if_a_title(table: Head, header: Record, below: list[Record]) -> str | None:
    """What would be wrong with the numbers, if a header that looks like a title is one."""
    if table.width == 1 and not table.options.delimiter and all("," in record.cells[0] for record in below):
        like_a_title = " " in header.cells[0].strip() or below[0].line > header.last_line + 1
        return "commas are decimal marks" if like_a_title else None
    is_short = len(header.cells) == table.width - 1 and table.delimiter == " "
    if is_short and 0 in table.numeric and not table.lacks_the_row_names(header):
        return "the first column, which has no name there, holds the row names"
    return None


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
