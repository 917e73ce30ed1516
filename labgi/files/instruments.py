"""The columns of Excel, TDMS and LabVIEW files."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.limits import MAX_TABLE_BYTES, check_loadable, reading
from labgi.files.stored import Key, Stored
from labgi.files.tables import NoNumbersError, table_columns

EXCEL_ROWS = 2**20  # the most that a sheet can have


def xlsx_columns(path: Path) -> dict[str, Stored]:
    """Each sheet is read as the text table that it would be saved as."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_loadable(path, sum(member.file_size for member in archive.infolist()), MAX_TABLE_BYTES)
    sheets, errors = {}, []
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the declared size is often wrong
            text = io.StringIO()
            writer = csv.writer(text, delimiter=";", lineterminator="\n")
            for _, row in zip(range(EXCEL_ROWS), sheet.iter_rows(values_only=True), strict=False):
                writer.writerow(cell.replace("\n", " ") if isinstance(cell, str) else cell for cell in row)
            try:
                sheets[sheet.title] = table_columns(text.getvalue(), f"{path}, sheet {sheet.title}", ";")
            except LabgiError as error:
                errors.append(error)
    # A sheet of notes is no reason to refuse the others, but a sheet of data with a bad row is.
    for failure in errors:
        if not sheets or not isinstance(failure, NoNumbersError):
            raise failure
    return _named(sheets)


def tdms_columns(path: Path) -> dict[str, Stored]:
    from nptdms import TdmsFile

    def get(group: str, channel: str, key: Key) -> NDArray[Any]:
        with reading(path, "TDMS"), TdmsFile.open(path) as file:
            return np.asarray(file[group][channel][key[0]])

    file = TdmsFile.read_metadata(path)
    if file.file_status.incomplete_final_segment:
        raise LabgiError(f"{path} is cut short. Copy it again, or close the program that is writing it.")
    return _named(
        {
            group.name: {
                channel.name: Stored((len(channel),), channel.dtype, partial(get, group.name, channel.name))
                for channel in group.channels()
            }
            for group in file.groups()
        }
    )


def lvm_columns(path: Path) -> dict[str, Stored]:
    """LabVIEW writes a segment for each block that it acquires; they are joined."""
    import lvm_read

    check_loadable(path, path.stat().st_size, MAX_TABLE_BYTES)
    # Not lvm_read.read, which unpickles any NAME.lvm.pkl that lies beside the file.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    content = lvm_read.read_str("\n".join(_tidied(lines)) + "\n")
    pieces: dict[str, list[NDArray[np.float64]]] = {}
    for segment in (content[number] for number in range(content["Segments"])):
        seen: Counter[str] = Counter()
        rows = segment["data"][~np.isnan(segment["data"]).all(axis=1)]
        for name, values in zip(segment["Channel names"], rows.T, strict=False):
            seen[name] += 1
            if name not in ("X_Value", "Comment"):
                pieces.setdefault(name if seen[name] == 1 else f"{name} {seen[name]}", []).append(values)
    return {name: Stored.of(np.concatenate(parts)) for name, parts in pieces.items()}


def _tidied(lines: list[str]) -> Iterator[str]:
    """lvm_read takes every blank line for the start of a segment, so only those that are one stay."""
    for line in (line.rstrip(" ") for line in lines):
        if re.match(r"Channels[\t,]", line):
            yield ""
        if line.strip("\t,"):
            yield line


def _named(groups: dict[str, dict[str, Stored]]) -> dict[str, Stored]:
    return {
        name if len(groups) == 1 else f"{group}/{name}": column
        for group, columns in groups.items()
        for name, column in columns.items()
    }
