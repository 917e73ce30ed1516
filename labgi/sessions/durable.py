"""Small files that are replaced whole, and stay whole through a crash or a power cut."""

import json
import os
from pathlib import Path
from typing import Any

from labgi_models.patience import patiently


def write_json(path: Path, content: object) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(json.dumps(content, indent=1))
        file.flush()
        os.fsync(file.fileno())
    patiently(lambda: partial.replace(path))
    sync_folder(path.parent)


def read_json(path: Path) -> Any:
    return json.loads(patiently(path.read_bytes))


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder last. Windows journals names itself, and cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
