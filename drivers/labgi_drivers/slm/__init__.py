"""Spatial light modulators: as a screen, through HOLOEYE's SDK, or over slmPy's network protocol."""
