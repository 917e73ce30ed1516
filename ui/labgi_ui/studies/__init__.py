"""The views that compare methods and sweep a setting."""
