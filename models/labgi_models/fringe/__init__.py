"""Fringe denoising and phase analysis on tensors."""
