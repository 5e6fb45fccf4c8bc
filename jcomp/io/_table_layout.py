"""Find a table's delimiter, header and names in its first rows, by the rules in the manual."""

import re
from itertools import islice, takewhile
from statistics import mode
from typing import NamedTuple

import numpy as np

from .._base.advice import literal
from ._source import FileAdvice, Options, Refusal, listed
from ._text import NUMBER, Line, Row, floats, is_text, split_rows

GENE_HEADING = re.compile(r"(?i)(ncbi|entrez|gene|probe|transcript)([\W_]?(gene|set|id)s?)*")
NAMES_HEADING = re.compile(
    r"(?i:(.*[\W_])?(i?id|index|name|no\.?)|unnamed: 0|#|row|number|label|frame|time|year"
    r"|(sample|subject|patient|cell|barcode|feature)(id)?)|.*[a-z]I[Dd]"
)


class Layout(NamedTuple):
    """Where the numbers of a table are."""

    delimiter: str
    first_line: int  # of the data, below any title and header
    columns: range  # all but empty margins
    labels: int  # how many of those hold the rows' names and notes, and not numbers
    header: list[str] | None


def find_layout(lines: list[Line], options: Options, warnings: list[str]) -> Layout:
    """Return a table's layout, taking from the options whatever they settle."""
    texts = (text for _, text in lines if not re.match(r"#\D*$|# ", text))
    delimiter = _delimiter(list(islice(texts, 100)))
    titles, rows = _first_rows(lines, delimiter, options)
    if options.header is not False and lacks_corner(*rows):
        rows[0].cells.insert(0, "")
    columns, header, names = _filled(*rows), options.header, options.names
    top, *_ = table = [row.cells[columns.start : columns.stop] for row in rows]
    if header is None:  # R quotes its headings, and not the numbers below them
        quoted = [row.text.endswith('"') and "," not in row.cells[-1] for row in rows[:2]]
        header = quoted == [True, False] or _has_header(rows[0].line, table, warnings)
    if len(top) < len(columns) or (titles and not header):
        cause = f"line {(rows if header else [*titles, *rows])[0].line} has fewer cells than others"
        raise Refusal(FileAdvice(cause, "complete it", "set {skip_rows} to pass a title"))
    if not (body := table[header:]):
        raise Refusal("it has a header and no rows below it; export it again")
    labels = int(_has_names(top[0] if header else None, body, warnings) if names is None else names)
    if labels and top[1:6] == ["Chr", "Start", "End", "Strand", "Length"]:  # from featureCounts
        labels = 6 + len(list(takewhile(is_text, body[0][6:])))
        warnings.append(f"the columns {listed(top[1:labels], 8)} are not counts, and are left out")
    headings = [top[0].removeprefix("# "), *top[1:]] if header else None
    return Layout(delimiter, rows[header].line, columns, labels, headings)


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


def _delimiter(lines: list[str]) -> str:
    """Return the one that bares most numbers. A tie goes to the earlier, as in `1,5;2,5`."""

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        ends = (line.rpartition(delimiter)[2].strip(' "') for line in lines if line.strip())
        cells = (cell.strip(' "') for line in lines for cell in line[:2000].split(delimiter, 20))
        count = sum(map(bool, map(NUMBER.fullmatch, cells)))  # names, too, can hold `1;2` or ` 3`
        return count > 0 and not all(map(is_text, ends)), count > 0 and delimiter != " ", count

    if not any(merit(delimiter := max("\t;,| ", key=merit))):
        raise Refusal("it holds no numbers; separate them by commas, semicolons, tabs or spaces")
    return delimiter


def _first_rows(lines: list[Line], delimiter: str, options: Options) -> tuple[list[Row], list[Row]]:
    """Return the titles above the table that could be rows of it, and its first 100 rows."""
    rows, comments = list[Row](), list[Row]()
    for row in split_rows((line for line in lines if line[1][:4] != "sep="), delimiter):
        (comments if is_comment(row, len(rows[-1].cells) if rows else 0) else rows).append(row)
        if len(rows) == 100:
            break
    if not rows:
        raise Refusal("it holds only comments; export it again")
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
