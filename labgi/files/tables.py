"""The columns of numbers in a text table, as people, spreadsheets and oscilloscopes save it."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.limits import MAX_TABLE_BYTES, check_loadable
from labgi.files.stored import Stored

HEAD_LINES = 1000  # of titles and instrument settings
MAX_COLUMNS = 65_536  # a flattened pattern of 256 × 256

_LINE = re.compile(r"(?!\Z)(.*)\n?")
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NO_VALUE = re.compile(r"[-+]?(nan|inf(inity)?)|n/?a|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[mµunk]?(v|s|a|w)|volts?|seconds?|sec|counts?|a\.?u\.?|units?|-", re.IGNORECASE
)
_COMMENT = re.compile(r"^#(?!(?:DIV/0|N/A|NAME|NULL|NUM|REF|VALUE)\b).*", re.MULTILINE)
_PRINTED = re.compile(r"(?:np\.\w+|tensor|array)\(\[?([^()\[\]]*)\]?\)")  # what print() makes of a number


class NoNumbersError(LabgiError):
    """The text is no table of numbers at all, as opposed to one with a fault."""


def text_columns(path: Path) -> dict[str, Stored]:
    check_loadable(path, path.stat().st_size, MAX_TABLE_BYTES)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise LabgiError(f"{path} is not a kind of file that labgi reads. Save a table as UTF-8 text or CSV.")
    if "(" in text:
        text = _PRINTED.sub(r"\1", text)
    return table_columns(text.replace("[", " ").replace("]", " "), str(path))


def table_columns(text: str, where: str, separator: str | None = None) -> dict[str, Stored]:
    """Each column of numbers by its name. A bad cell is a fault of its column, which names the line."""
    text = text.replace("−", "-")
    head = [line[1] for line in islice(_LINE.finditer(text, 0, 20_000_000), HEAD_LINES + 200)]
    # The layout is judged where titles have surely ended.
    with_digits = [line for line in head if any(map(str.isdigit, line)) and not _COMMENT.match(line)]
    sample = with_digits[len(with_digits) // 2 :][-200:]
    separator = separator or _separator(sample, head)
    sample_rows = [_cells(line, separator) for line in sample]
    if sample_rows and len(with_digits) <= 4 and max(map(len, sample_rows)) > 16:
        return _rows_as_columns(text, where, separator)
    counts = Counter(i for row in sample_rows for i, cell in enumerate(row) if _NUMBER.fullmatch(cell))
    columns = sorted(i for i, count in counts.items() if count >= len(sample_rows) / 2)
    first = _first_row(head, separator, columns)
    if first is None:
        raise NoNumbersError(f"{where} holds no column of numbers. Give a table with one row for each shot.")
    width = max(columns[-1] + 1, Counter(map(len, sample_rows)).most_common(1)[0][0])
    if width > MAX_COLUMNS:
        raise LabgiError(f"{where} has {width:,} columns; at most {MAX_COLUMNS:,} are read. Save it as NPY.")
    body = text[sum(len(line) + 1 for line in head[:first]) :]
    check_loadable(where, 8 * width * body.count("\n"))
    table = _body(
        _COMMENT.sub("", body) if "#" in body else body,
        separator,
        _decimal_mark(sample_rows),
        width,
        first,
        where,
    )
    names = _names([_cells(line.lstrip("#"), separator) for line in head[max(0, first - 5) : first]], columns)
    found = {name: _column(table[column], name, where) for name, column in zip(names, columns, strict=True)}
    # A row that starts with a word, such as "Total", is no shot in any column.
    lead = table[columns[0]]
    if len(columns) > 1 and lead.dtype.kind == "O" and (fault := found[names[0]].fault):
        last = str(lead.iloc[-1]).strip()
        if not (_NUMBER.fullmatch(last) or _NO_VALUE.fullmatch(last)):
            raise LabgiError(fault)
    return found


def _separator(sample: list[str], head: list[str]) -> str:
    for separator in ";\t|":
        if sum(separator in line for line in sample) > len(sample) / 2:
            return separator
    words = [line.split() for line in sample]
    if not any("," in line for line in sample):
        return " "
    spaced = sum(all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", word) for word in row) for row in words)
    if spaced < 0.9 * len(words):
        return ","
    if max(map(len, words)) > 1:
        return " "
    # "5,32" is one number or two. Whole numbers have no leading zeros, and an index counts up.
    wholes, _, parts = zip(*(row[0].partition(",") for row in words), strict=True)
    if len(set(wholes)) == len(wholes) > 2 and list(wholes) == sorted(
        wholes, key=lambda whole: (len(whole), whole)
    ):
        return ","
    titles = [line for line in head if line.strip() and not _NUMBER.fullmatch(line.strip())]
    decimal = any(re.match(r"$|0\d|\d+[eE]", part) for part in parts) or max(map(len, parts)) == 1
    return " " if decimal or (titles and "," not in titles[-1]) else ","


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _first_row(head: list[str], separator: str, columns: list[int]) -> int | None:
    """Titles and settings hold numbers too, but never a number at the start of a row as wide as the data."""
    for number, line in enumerate(head if columns else []):
        row = _cells(line, separator)
        if len(row) > columns[-1] and (
            _NUMBER.fullmatch(row[columns[0]]) or _NO_VALUE.fullmatch(row[columns[0]])
        ):
            others = [cell for i, cell in enumerate(row) if cell and i not in columns]
            if separator != " " or not others or columns[0] > 0:  # not a sentence that starts with a number
                return number
    return None


def _names(above: list[list[str]], columns: list[int]) -> list[str]:
    """From the nearest row above that has a different word for each column, and is not a row of units."""
    for row in reversed(above):
        names = [row[column] for column in columns if column < len(row) and row[column]]
        if len(set(names)) == len(columns) and not all(_UNIT.fullmatch(name) for name in names[1:] or names):
            return names
        if len(names) == len(columns) - 1 == len(set(names)) > 0 and not row[0] and columns[0] == 0:
            return ["index", *names]  # pandas leaves its index unnamed
    return [f"column {column + 1}" for column in columns]


def _decimal_mark(rows: list[list[str]]) -> str:
    """A comma, where it cannot mark thousands. It only saves time: `_column` judges what is left as text."""
    numbers = (cell for row in rows for cell in row if "," in cell and _NUMBER.fullmatch(cell))
    return "," if any("." not in cell and not _THOUSANDS.fullmatch(cell) for cell in numbers) else "."


def _body(text: str, separator: str, decimal: str, width: int, skipped: int, where: str) -> Any:
    """The rows that hold anything, indexed by line number."""
    try:
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal if decimal != separator else ".",
            names=range(width + 1),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"line (\d+)", str(error))
        if line is None:
            raise
        raise _too_wide(where, int(line[1]) + skipped) from error
    if not isinstance(table.index, pd.RangeIndex):  # pandas took the first row's surplus cells for one
        raise _too_wide(where, skipped + 1)
    table.index += skipped + 1
    surplus = pd.to_numeric(table.pop(width), errors="coerce").dropna()
    if len(surplus):
        raise _too_wide(where, surplus.index[0])
    return table.dropna(how="all")


def _too_wide(where: str, line: int) -> LabgiError:
    return LabgiError(
        f"{where}, line {line}, has more cells than the others. "
        "Remove any remark or thousands separator from it."
    )


def _column(cells: Any, name: str, where: str) -> Stored:
    numbers, cure = cells, "Give every shot a number, or delete a row that is not a shot."
    if cells.dtype.kind not in "iuf":
        text = cells.astype("str").str.strip()
        commas = text.str.contains(",", regex=False, na=False)
        if commas.any() and not text.str.contains(".", regex=False, na=False).any():
            # Beside plain hundreds, 1,234 may well be a thousand.
            thousands = text[commas].str.fullmatch(_THOUSANDS.pattern).all()
            if not (thousands and text[~commas].str.fullmatch(r"[-+]?\d{3}").any()):
                text, commas = text.str.replace(",", ".", regex=False), commas & False
        if commas.any():
            cure = "Save the numbers with one kind of decimal mark and no thousands separator."
        numbers = pd.to_numeric(text, errors="coerce")
    values: NDArray[np.float64] = numbers.to_numpy(np.float64, na_value=np.nan)
    bad = np.flatnonzero(~np.isfinite(values))
    if not len(bad):
        return Stored.of(values)
    cell = cells.iloc[bad[0]]
    held = "nothing" if pd.isna(cell) else repr(str(cell)[:40])
    return Stored.of(
        values, f"{where}, line {cells.index[bad[0]]}: {name} holds {held}, not a number. {cure}"
    )


def _rows_as_columns(text: str, where: str, separator: str) -> dict[str, Stored]:
    """MATLAB and print() put a whole series on one line."""
    found = {}
    for number, line in enumerate(text.splitlines(), 1):
        if len(cells := _cells(line.rstrip(f"{separator} "), separator)) > 16:
            named = not (_NUMBER.fullmatch(cells[0]) or _NO_VALUE.fullmatch(cells[0]))
            name = cells.pop(0) if named else f"row {number}"
            found[name] = _column(pd.Series(cells, index=[number] * len(cells)), name, where)
    return found
