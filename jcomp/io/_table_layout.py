"""Find a table's delimiter, header and names in its first rows, by the rules in the manual."""

import re
from itertools import takewhile
from statistics import fmean, mode
from typing import NamedTuple

import numpy as np

from .._base.advice import literal
from ._source import FileAdvice, Options, Refusal, listed
from ._text import NUMBER, Line, Row, floats, is_text, split_rows, unescaped

GENE_HEADING = re.compile(r"(?i)(ncbi|entrez|gene|probe|transcript)([\W_]?(gene|set|id)s?)*")
NAMES_HEADING = re.compile(
    r"(?i:(.*[\W_])?(i?id|index|name|no\.?)|unnamed: 0|#|row|number|label|frame|time|year"
    r"|(sample|subject|patient|cell|barcode|feature)(id)?)|.*[a-z]I[Dd]"
)
_DELIMITERS = "\t;,| "
_FEATURECOUNTS = ["Chr", "Start", "End", "Strand", "Length"]
_QUOTED = re.compile(r'"([^"]*)"')
_QUANTITY = re.compile(rf"\W*({NUMBER.pattern})(\W+\d+)*\W*", re.IGNORECASE)


class Layout(NamedTuple):
    """Where the numbers of a table are."""

    delimiter: str
    first_line: int  # of the data, below any title and header
    columns: range  # all but empty margins
    labels: int  # how many of those hold the rows' names and notes, and not numbers
    header: list[str] | None
    names_last: bool  # the header then lists that column first
    names_given: bool  # by the caller, or by quotes


def find_layout(lines: list[Line], options: Options, warnings: list[str]) -> Layout:
    """Return a table's layout, taking from the options whatever they settle."""
    delimiter = find_delimiter(lines)
    titles, rows = _first_rows(lines, delimiter, options)
    if options.header is not False and lacks_corner(*rows):
        rows[0].cells.insert(0, "")
    columns, header, names = _filled(*rows), options.header, options.names
    table = [row.cells[columns.start : columns.stop] for row in rows]
    # R and jcomp quote names, and not numbers. A spreadsheet quotes only cells with commas.
    quotes = any(re.search('"[^",]*"', row.text) for row in rows)
    quoted = [quotes and row.text.endswith('"') for row in rows]
    if names is None and quotes and not any(quoted[1:]):
        names = all(row.text.startswith('"') for row in rows[1:]) or None
    last = (
        not names
        and _all_words(table[1:], -1)
        and not any(is_text(row[0]) for row in table[1:] if row)
    )
    if header is None:
        named_first = [[*row[-1:], *row[:-1]] for row in table] if last else table
        header = quoted[:2] == [True, False] or _has_header(rows[0].line, named_first, warnings)
    top = table[0]
    if len(top) < len(columns) or (titles and not header):
        cause = f"line {(rows if header else [*titles, *rows])[0].line} has fewer cells than others"
        raise Refusal(FileAdvice(cause, "complete it", "set {skip_rows} to pass a title"))
    if not (body := table[header:]):
        raise Refusal("it has a header and no rows below it; export it again")
    labels = int(_has_names(top[0] if header else None, body, warnings) if names is None else names)
    if last := last and not labels:
        labels, top = 1, [top[-1], *top[:-1]]
        if not NAMES_HEADING.fullmatch(top[0]):
            warnings.append(
                f"its last column ({listed([row[-1] for row in table])}) is read as names"
            )
    elif labels:
        labels = 6 if top[1:6] == _FEATURECOUNTS else 1
        while header and _all_words(body, labels) and labels < len(top) - 1:
            labels += 1
    if labels > 1:
        warnings.append(f"the columns {listed(top[1:labels], 8)} are not counts, and are left out")
    headings = as_headings(top) if header else None
    return Layout(delimiter, rows[header].line, columns, labels, headings, last, bool(names))


def find_delimiter(lines: list[Line], heading: str | None = None) -> str:
    """Return the delimiter under which rows end in most numbers, or a heading is a whole cell.

    A tie goes to the earlier one, as in `a;1,5`.
    """
    texts = [text.strip() for _, text in lines if not re.match(r"#\D*$|# |sep=|\s*$", text)][:100]
    bare = [_QUOTED.sub(lambda cell: '"x"' if is_text(cell[1]) else "0", text) for text in texts]

    def numbers(mark: str) -> float:
        split = (text for text in bare if mark in text)
        if mark == " ":  # spaces after `3,cell` or in `day 1 2,3` are within a name
            split = (" ".join(t.split()) for t in split if not re.search(r"\d[\t;,]|[\t;,]\d", t))
        ends = (text.rsplit(mark, 4)[-4:] for text in split)
        return sum(fmean(not is_text(cell.strip()) for cell in cells) for cells in ends)

    def columns(mark: str) -> tuple[bool, bool]:
        rows = split_rows((line for line in lines[:100] if str(heading) in line[1]), mark)
        split = sum(mark.replace(" ", '" ') in text and is_text(text) for text in bare)
        return any(heading in as_headings(row.cells) for row in rows), 2 * split >= len(bare)

    return max(_DELIMITERS, key=numbers) if heading is None else max(_DELIMITERS, key=columns)


def as_headings(cells: list[str]) -> list[str]:
    """Return a header's cells as names."""
    return [unescaped(cell) for cell in (cells[0].removeprefix("# "), *cells[1:])]


def is_comment(row: Row, length: int) -> bool:
    """Say whether a row starts with `#`, and is not a row of numbers with such a name."""
    if not re.match(r" *#(?!N/A|\d)", row.text):
        return False
    return len(row.cells) < length or not any(row.cells[1:]) or any(map(is_text, row.cells[1:]))


def lacks_corner(top: Row, *below: Row) -> bool:
    """R writes no heading above the names, which leaves its header one cell short."""
    short = bool(below) and len(top.cells) < len(below[0].cells)
    return short and _filled(top).stop == _filled(*below).stop - 1


def _filled(*rows: Row) -> range:
    """Return the columns from the first that holds anything to the last."""
    marks = [bytes(map(bool, row.cells)) for row in rows]
    return range(min(own.index(1) for own in marks), max(own.rindex(1) for own in marks) + 1)


def _all_words(rows: list[list[str]], column: int) -> bool:
    """Tell a column of words from one of numbers, even with signs such as % or <."""
    cells = [row[column] for row in rows if len(row) > max(column, 1)]
    return any(map(is_text, cells)) and not any(map(_QUANTITY.fullmatch, cells))


def _first_rows(lines: list[Line], delimiter: str, options: Options) -> tuple[list[Row], list[Row]]:
    """Return the titles above the table that could be rows of it, and its first 100 rows."""
    rows, comments = list[Row](), list[Row]()
    for row in split_rows((line for line in lines if line[1][:4] != "sep="), delimiter):
        (comments if is_comment(row, len(rows[-1].cells) if rows else 0) else rows).append(row)
        if len(rows) == 100:
            break
    if not any(NUMBER.search(cell) for row in rows for cell in row.cells):
        raise Refusal(f"it holds {'only comments' if comments else 'no numbers'}; export it again")
    width = mode(len(_filled(row)) for row in reversed(rows))
    length = mode(len(row.cells) for row in reversed(rows))

    def is_title(row: Row) -> bool:
        first, span = next(filter(None, row.cells)), _filled(row)
        if len(span) == 1 and width == 2:  # or else the header of a table with one named column
            return is_text(first) and span.start == _filled(*rows).start
        return is_text(first) and (len(span) < width - (first[0] != "#") or span.stop > length)

    titles = list(takewhile(is_title, rows[:-1])) if options.skip_rows is None else []
    top, *_ = rows = rows[len(titles) :]
    if options.header is not False and not any(map(is_text, top.cells[1:])):
        for last in [comment for comment in comments if comment.line < top.line][-1:]:
            prose = last.text.startswith("# ") and delimiter == " " and not is_text(top.cells[0])
            if width <= len(_filled(last)) <= len(_filled(*rows)) and (options.names or not prose):
                rows.insert(0, last)  # it is the header
    return [row for row in titles if len(row.cells) > 1 and row.cells[0][:1] != "#"], rows


def _has_header(line: int, table: list[list[str]], warnings: list[str]) -> bool:
    top, *below = table
    corner, cells = top[0], top[1:] or top
    text, named = any(map(is_text, cells)), any(is_text(row[0]) for row in below if row)
    if (text and not any(map(NUMBER.fullmatch, cells))) or (named and not corner and not text):
        return True
    heads = not corner or NAMES_HEADING.fullmatch(corner) or GENE_HEADING.fullmatch(corner)
    odd = text or bool(below and (heads or is_text(corner) != named))
    cause = f"line {line} ({literal(listed(top))}) could be a header or data"
    return _as_data(top[is_text(corner) :], below, odd, cause, "{header}", warnings)


def _has_names(heading: str | None, body: list[list[str]], warnings: list[str]) -> bool:
    cells = [row[0] for row in body if row]
    text, numbers = any(map(is_text, cells)), any(map(NUMBER.fullmatch, cells))
    if heading == "" or GENE_HEADING.fullmatch(heading or "") or (text and not numbers):
        return True
    odd = text or bool(NAMES_HEADING.fullmatch(heading or ""))
    cause = f"its first column ({literal(listed(cells))}) could be names or data"
    return _as_data(cells, body, odd, cause, "{names}", warnings)


def _as_data(
    cells: list[str], rows: list[list[str]], odd: bool, cause: str, option: str, warnings: list[str]
) -> bool:
    """Return False, unless numbers look like labels: refuse those, or warn if it may be chance."""
    if not odd and len(cells) > 1 and all(map(NUMBER.fullmatch, cells)):
        values, rest = floats(cells), floats(cell for row in rows for cell in row[1:20])
        steps, plain = np.diff(values), "e" not in cells[0].lower()  # savetxt writes exponents
        ordered = len(cells) > 2 and abs(np.sign(steps).sum()) == len(steps)
        counting = plain and values[0] in (0, 1) and (steps == 1).all()
        distinct = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
        apart = distinct and values.min() > np.nanmax([99, *rest])
        padded = any(re.fullmatch(r"0\d+", cell) for cell in cells)
        odd = counting or apart or padded or (ordered and len(cells) > 6)
        large = distinct and np.median(values) > 10 * np.nanmedian([9, *rest]) + 99
        if large or (ordered and plain):
            warnings.append(FileAdvice(f"{cause}, and is read as data", f"set {option} to say"))
    if odd:
        raise Refusal(FileAdvice(cause, f"set {option} to true or false"))
    return False
