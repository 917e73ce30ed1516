"""Rig files: which devices make up a bench, and how they are set."""

from labgi.rig.loading import load_rig, parse_changes, parse_rig, rig_names
from labgi.rig.rig import Rig

__all__ = ["Rig", "load_rig", "parse_changes", "parse_rig", "rig_names"]
