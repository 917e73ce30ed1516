"""Finding and reading rig files."""

import tomllib
from os import PathLike
from pathlib import Path

from labgi.data.errors import LabgiError, translated
from labgi.rig.rig import Rig
from labgi.rig.tables import unknown

LARGEST_BYTES = 1_000_000
_ROOT = Path(__file__).parents[2]
# The wheel holds the source tree's config/ under a name that cannot collide.
SHIPPED = _ROOT / "labgi_config" if (_ROOT / "labgi_config").is_dir() else _ROOT / "config"


def rig_names() -> list[str]:
    """The shipped rigs, simulated ones first."""
    names = (path.stem for path in SHIPPED.glob("*.toml"))
    return sorted(names, key=lambda name: (not name.startswith("simulated"), name))


@translated()
def load_rig(name_or_path: str | PathLike[str]) -> Rig:
    """The rig in a TOML file, or the shipped rig of that name."""
    path = Path(name_or_path)
    if not path.is_file():
        if str(name_or_path) in rig_names():
            path = SHIPPED / f"{name_or_path}.toml"
        elif path.suffix or len(path.parts) > 1:
            raise LabgiError(f"There is no rig file {path}. Check the path.")
        else:
            raise unknown("rig", str(name_or_path), rig_names())
    if path.stat().st_size > LARGEST_BYTES:
        raise LabgiError(f"{path} is over 1 MB, so it is not a rig file. Choose a TOML file.")
    try:
        return parse_rig(path.read_text(encoding="utf-8-sig"), path.stem, path.parent)
    except UnicodeDecodeError:
        raise LabgiError(f"{path} is not UTF-8 text. Save the rig file as UTF-8.") from None
    except LabgiError as error:
        raise LabgiError(f"{path}: {error}") from None


def parse_rig(text: str, name: str = "rig", folder: Path = Path()) -> Rig:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Put Windows paths in single quotes." if "\\" in text else ""
        raise LabgiError(f"This is not valid TOML: {error}.{hint}") from None
    return Rig.of(document, name, folder.absolute())
