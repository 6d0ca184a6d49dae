"""The built-in image networks."""
