"""The methods in a Python file that the user has chosen to run."""

import inspect
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from labgi.data.errors import LabgiError
from labgi.ghost.methods import MethodFunction


def functions_in(path: Path) -> dict[str, MethodFunction]:
    """Run the file afresh, so that edits count, and give its own functions that take patterns and buckets."""
    spec = spec_from_file_location(f"labgi_own_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise LabgiError(f"{path} is not a Python file. Choose one that ends in .py.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the modules beside it
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise LabgiError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    found: dict[str, MethodFunction] = {
        name: function
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == spec.name and not name.startswith("_") and _takes_two(function)
    }
    if not found:
        raise LabgiError(f"{path} has no function such as `def mine(patterns, buckets)`. Add one.")
    return found


def _takes_two(function: MethodFunction) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    return True
