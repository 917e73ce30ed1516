"""The ghost imaging views and docks."""
