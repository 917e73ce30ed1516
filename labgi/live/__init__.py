"""From a source's ring to the newest images, with no screen."""
