"""The study file: its keys, how it is read and overridden, and the space that it spans."""
