"""The columns of numbers in a text table, as people, spreadsheets and oscilloscopes save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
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
_NO_VALUE = re.compile(
    r"[-+]?(nan|inf(inity)?|ol|ovld|over(load|flow|range)?)|n/?a|null|none|#[a-z/0]+[!?]?", re.IGNORECASE
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[mµunk]?(v|s|a|w)|volts?|seconds?|sec|counts?|a\.?u\.?|units?|-", re.IGNORECASE
)
_COMMENT = re.compile(r"^#(?!(?:DIV/0|N/A|NAME|NULL|NUM|REF|VALUE)\b).*", re.MULTILINE)
_REMARK = "remark"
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
    """Each column of numbers by its name. A cell with no number is NaN, and a row with none is left out."""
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
    # A comment becomes a word, so that it is not taken for a blank line.
    body = _COMMENT.sub(_REMARK, body) if "#" in body else body
    table = _body(body, separator, _decimal_mark(sample_rows), width, first, where)
    if table[0].dtype.kind not in "iuf":
        table = table[table[0] != _REMARK]
    names = _names([_cells(line.lstrip("#"), separator) for line in head[max(0, first - 5) : first]], columns)
    values, faults = zip(
        *(_numbers(table[n], name, where) for name, n in zip(names, columns, strict=True)), strict=True
    )
    lines, is_shot = table.index.to_numpy(), _are_shots(table, columns, values, names[0], where)
    if separator == " " and (is_short := table[width - 1].isna().to_numpy()).any() and width - 1 in columns:
        values = tuple(np.where(is_short, np.nan, each) for each in values)  # no telling which cell is empty
    above = next((count for count, line in enumerate(head[:first][::-1]) if line.strip()), first)
    blank = np.append(np.arange(first - above, first) + 1, lines[~is_shot])
    lines = lines[is_shot]
    blank = blank[blank < lines[-1]]
    return {
        name: replace(Stored.of(each[is_shot], fault), parent=where, lines=lines, blank_lines=blank)
        for name, each, fault in zip(names, values, faults, strict=True)
    }


def _are_shots(
    table: Any, columns: list[int], values: Sequence[NDArray[np.float64]], lead: str, where: str
) -> NDArray[np.bool_]:
    """False for an empty row, and for one of words, such as a second header."""
    is_shot = np.ones(len(table), bool)
    rows = np.flatnonzero(np.isnan(values[0]))
    if len(rows):
        cells = table.iloc[rows]
        text = cells[columns[0]].astype("str").str.strip()
        is_word = (cells[columns[0]].notna() & ~text.str.fullmatch(_NO_VALUE, na=False)).to_numpy()
        has_number = ~np.isnan([each[rows] for each in values]).all(0)
        if len(
            totals := np.flatnonzero(is_word & has_number & ~text.str.match(_NUMBER, na=False).to_numpy())
        ):
            raise LabgiError(
                f"{where}, line {text.index[totals[0]]}: {lead} holds {text.iloc[totals[0]][:40]!r}, "
                "not a number. Give every shot a number, or delete a row that is not a shot."
            )
        is_shot[rows] = ~((is_word & ~has_number) | cells.isna().all(axis=1).to_numpy())
    if not is_shot.any():
        raise NoNumbersError(f"{where} holds no column of numbers. Give a table with one row for each shot.")
    return is_shot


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
        if len(row) <= columns[-1]:
            continue
        lead, *rest = (row[column] for column in columns)
        are_values = [not cell or _NUMBER.fullmatch(cell) or _NO_VALUE.fullmatch(cell) for cell in rest]
        if lead:
            is_data = _NUMBER.fullmatch(lead) or (_NO_VALUE.fullmatch(lead) and all(are_values))
        else:  # but pandas leaves the cell above its index empty, and may number its columns
            below = _cells(head[number + 1], separator)[columns[0] :][:1] if head[number + 1 :] else []
            is_data = (
                any(rest) and all(are_values) and below not in ([], ["0"]) and _NUMBER.fullmatch(below[0])
            )
        others = [cell for i, cell in enumerate(row) if cell and i not in columns]
        if is_data and (
            separator != " " or not others or columns[0] > 0
        ):  # no sentence that starts with a number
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
    """A comma, where it cannot mark thousands. It only saves time: `_numbers` judges what is left as text."""
    numbers = (cell for row in rows for cell in row if "," in cell and _NUMBER.fullmatch(cell))
    return "," if any("." not in cell and not _THOUSANDS.fullmatch(cell) for cell in numbers) else "."


def _body(text: str, separator: str, decimal: str, width: int, skipped: int, where: str) -> Any:
    """The rows, indexed by line number."""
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
    return table


def _too_wide(where: str, line: int) -> LabgiError:
    return LabgiError(
        f"{where}, line {line}, has more cells than the others. "
        "Remove any remark or thousands separator from it."
    )


def _numbers(cells: Any, name: str, where: str) -> tuple[NDArray[np.float64], str]:
    """The values, and the column's fault if it has numbers that cannot be read for sure."""
    fault = ""
    if cells.dtype.kind not in "iuf":
        text = cells.astype("str").str.strip()
        commas = text.str.contains(",", regex=False, na=False) & text.str.fullmatch(_NUMBER, na=False)
        if commas.any() and not text.str.contains(r"\.\d", na=False).any():
            # Beside plain hundreds, 1,234 may well be a thousand.
            thousands = text[commas].str.fullmatch(_THOUSANDS.pattern).all()
            if not (thousands and text[~commas].str.fullmatch(r"[-+]?\d{3}", na=False).any()):
                text, commas = text.str.replace(",", ".", regex=False), commas & False
        if commas.any():
            fault = (
                f"{where}, line {text[commas].index[0]}: {name} holds {text[commas].iloc[0][:40]!r}, "
                "not a number. Save the numbers with one kind of decimal mark and no thousands separator."
            )
        cells = pd.to_numeric(text, errors="coerce")
        # One garbled cell is a lost reading, but many are numbers in another spelling, such as (5.3).
        unread = text[cells.isna() & text.str.contains(r"\d", na=False)]
        if not fault and unread.nunique() > 2:
            fault = (
                f"{where}, line {unread.index[0]}: {name} holds {unread.iloc[0][:40]!r}, not a number. "
                "Save plain numbers, with any minus sign in front."
            )
    return cells.to_numpy(np.float64, na_value=np.nan), fault


def _rows_as_columns(text: str, where: str, separator: str) -> dict[str, Stored]:
    """MATLAB and print() put a whole series on one line."""
    found = {}
    for number, line in enumerate(text.splitlines(), 1):
        if len(cells := _cells(line.rstrip(f"{separator} "), separator)) > 16:
            named = cells[0] and not (_NUMBER.fullmatch(cells[0]) or _NO_VALUE.fullmatch(cells[0]))
            name = cells.pop(0) if named else f"row {number}"
            values, fault = _numbers(pd.Series(cells, index=[number] * len(cells)), name, where)
            found[name] = Stored.of(values, fault)
    return found
