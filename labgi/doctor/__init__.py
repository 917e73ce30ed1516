"""Checks the computer and a rig, and says what to do about what is wrong."""
