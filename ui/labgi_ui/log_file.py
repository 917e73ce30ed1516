"""The log file, which also takes the stack of a crash inside a driver or Qt."""

import faulthandler
import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from platformdirs import user_log_path

from labgi import __version__


def log_path() -> Path:
    return user_log_path("labgi", appauthor=False) / "labgi.log"


def start_logging() -> None:
    path = log_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = RotatingFileHandler(path, maxBytes=2_000_000, backupCount=3, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("labgi").setLevel(logging.INFO)
    logging.captureWarnings(True)
    faulthandler.enable(path.with_name("crashes.log").open("a", encoding="utf-8"))
    logging.getLogger("labgi").info("labgi %s", __version__)
