"""A user's own Python code: what identifies it, how it is loaded, and what it may be given."""
