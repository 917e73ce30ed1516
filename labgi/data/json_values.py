"""Any of labgi's records as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from enum import Enum
from math import isfinite
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """`value` in JSON's own types. JSON has no NaN or infinity, so those become null."""
    match value:
        case Enum():
            return plain(value.value)
        case None | bool() | int() | str():
            return value
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case float():
            return value if isfinite(value) else None
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [plain(item) for item in value]
    return plain(asdict(value)) if is_dataclass(value) and not isinstance(value, type) else str(value)


def to_json(value: object) -> str:
    return json.dumps(plain(value), indent=2)
