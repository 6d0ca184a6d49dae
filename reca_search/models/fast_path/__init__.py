"""Gives a user's model the CPU kernels that the built-in ones have, without changing a layer."""
