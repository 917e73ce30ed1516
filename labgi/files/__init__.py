"""The files that labs already have, and the files that labgi writes."""
