"""Activation functions, one file per family, and their registry."""
