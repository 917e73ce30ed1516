"""Where the result of each of a command's inputs goes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from labgi.data.errors import LabgiError
from labgi.files.frames import numbered_pictures
from labgi.files.images import READ_SUFFIXES, WRITE_SUFFIXES
from labgi.files.output import check_inputs_kept


def check_sources_kept(outputs: Sequence[Path], sources: Sequence[Path]) -> None:
    """Refuse an output that is one of the files to be read, or a frame of a series in one of the folders."""
    if any(path.exists() for path in outputs):
        families = [each for path in sources if path.is_dir() for each in numbered_pictures(path).values()]
        check_inputs_kept(outputs, chain(sources, *families))


def destinations(names: Mapping[Path, str], output: Path, kind: str, one_file: bool) -> dict[Path, Path]:
    """`output` itself if it names a file, or else each input's name in that folder, in the format `kind`.

    `one_file` takes `output` for a file whatever its suffix.
    """
    if not output.is_dir() and (one_file or output.suffix.lower() in (*WRITE_SUFFIXES, *READ_SUFFIXES)):
        if len(names) > 1:
            raise LabgiError(f"{len(names)} images do not fit in the one file {output}. Give -o a folder.")
        return dict.fromkeys(names, output)
    suffix = f".{kind.lower().lstrip('.')}"
    if suffix not in WRITE_SUFFIXES:
        raise LabgiError(f"There is no format {kind!r}. Choose png, tif, npy, pdf or svg.")
    name, count = Counter(name.lower() for name in names.values()).most_common(1)[0]
    if count > 1:
        raise LabgiError(f"{count} inputs are called {name}. Give each folder an output folder of its own.")
    return {path: output / (name + suffix) for path, name in names.items()}
