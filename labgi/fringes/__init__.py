"""Denoising speckle fringes, and measuring phase and displacement from them."""
