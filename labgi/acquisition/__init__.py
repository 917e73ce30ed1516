"""From devices to paired shots in a ring buffer."""
