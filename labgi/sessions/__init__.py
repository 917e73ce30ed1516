"""Recorded sessions: their layout on disk, the recorder, and replay."""
