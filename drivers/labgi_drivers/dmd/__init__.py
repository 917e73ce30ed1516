"""Modulators that hold a sequence and are the shot clock: ViALUX's, and any that its own software runs."""
