"""Keeping torch from starving the device threads."""

from labgi_models.threads import ALL_THREADS, limit_torch


def spare_a_core(acquiring: bool) -> None:
    """Let torch, on the calling thread, use every core but one while acquiring, and otherwise all."""
    limit_torch(max(1, ALL_THREADS - 1) if acquiring else ALL_THREADS)
