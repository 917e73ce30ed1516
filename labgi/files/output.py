"""Writing a file whole or not at all, and never over another unasked."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from labgi.data.errors import LabgiError
from labgi_models.atomic import replacing


def check_output(path: Path, overwrite: bool = False, suffixes: Sequence[str] = ()) -> None:
    """Refuse an output that could not be written. Call it before long work."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise LabgiError(f"{path}: the suffix picks the format. Use one of {', '.join(suffixes)}.")
    if path.is_dir():
        raise LabgiError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise LabgiError(f"{path} already exists. Choose another name, or replace it with --overwrite.")


def check_inputs_kept(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse outputs that are among the inputs, under any of their names."""
    if taken := {_identity(path): path for path in outputs if path.exists()}:
        for path in inputs:
            if path.exists() and (output := taken.get(_identity(path))):
                raise LabgiError(f"The result would replace its input, {output}. Choose another output.")


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some shares number no files


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that becomes `path` if the block succeeds."""
    check_output(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, overwrite) as partial:
            yield partial
    except PermissionError as error:
        raise LabgiError(
            f"{path} could not be written: {error.strerror}. Close any program that has it open, or choose "
            "another place."
        ) from error
    except OSError as error:
        raise LabgiError(f"{path} could not be written: {error.strerror or error}.") from error


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Iterable[object]], overwrite: bool = False
) -> None:
    """Write a table that a spreadsheet opens with its text left as text."""
    with new_file(path, overwrite) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
