"""From patterns and buckets to a checked ghost image."""
