"""Releasing a device that may already be gone."""

import logging
from contextlib import ExitStack

log = logging.getLogger(__name__)


def release(steps: ExitStack) -> None:
    """Run every step, newest first. After an unplugging some fail, and the others still have to run."""
    try:
        steps.close()
    except Exception:
        log.warning("A device did not close cleanly.", exc_info=True)
