import errno
import os
import signal
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from labgi.cli.main import main

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ["WAKEPY_FAKE_SUCCESS"] = "1"  # leave the machine's power settings alone
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs `labgi ARGUMENT...` in this process, and gives its status, out and err."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def sharing_violations(monkeypatch):
    """Makes each renaming fail that many times first, as on Windows while another program holds the file."""

    def begin(count):
        failures = Counter()

        def held(move):
            def attempt(source, target):
                failures[target] += 1
                if failures[target] % (count + 1):
                    raise PermissionError(errno.EACCES, "The file is being used by another process")
                return move(source, target)

            return attempt

        for name in ("replace", "rename"):
            monkeypatch.setattr(Path, name, held(getattr(Path, name)))

    return begin


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c():
    """Let Ctrl-C raise KeyboardInterrupt. A shell starts a background job with that signal ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
