"""Recording, replay, import and export."""
