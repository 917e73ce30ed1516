"""Measures a running bench, names its faults, and calibrates it. Nothing here sees the truth."""
