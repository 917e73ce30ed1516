"""Recorded sessions: the stored format, and how it is written and read."""
