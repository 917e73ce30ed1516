"""A virtual X screen whose pixels are read from the server's own memory, behind Qt's back."""

import os
import shutil
import struct
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest


@contextmanager
def xvfb(folder, shape, dpi=96):
    """Yields the `environment` that leads Qt there, and `pixels()`, which is (rows, columns, BGR)."""
    if shutil.which("Xvfb") is None:
        pytest.skip("needs Xvfb, and the xcb libraries that Qt uses")
    screen = ["-screen", "0", f"{shape[1]}x{shape[0]}x24", "-dpi", str(dpi), "-fbdir", str(folder)]
    command = ["Xvfb", "-displayfd", "1", *screen, "-nolisten", "tcp", "-nocursor", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            display = f":{int(server.stdout.readline())}"
            memory = np.memmap(os.fspath(folder / "Xvfb_screen0"), np.uint8, "r")
            header = struct.unpack(">25I", memory[:100])  # of an XWD file; the colour map follows it
            pixels = memory[header[0] + 12 * header[19] :][: shape[0] * shape[1] * 4].reshape(*shape, 4)
            yield SimpleNamespace(
                environment={"DISPLAY": display, "QT_QPA_PLATFORM": "xcb"},
                pixels=lambda: np.array(pixels[..., :3]),
                server=server,
            )
        finally:
            server.terminate()
