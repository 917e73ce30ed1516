"""Ghost imaging estimators and networks."""
