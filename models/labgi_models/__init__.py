"""Tensors in, tensors out: optics, reconstruction, motion, fringes and training."""
