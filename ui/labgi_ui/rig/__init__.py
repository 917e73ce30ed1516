"""Choosing a rig, and its devices' settings."""
