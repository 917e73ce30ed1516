"""The window. Importing this package loads torch first: after PyQt6, torch fails to load on Windows."""

import torch  # noqa: F401
