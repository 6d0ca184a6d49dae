"""Architectures that take their activation from a factory."""
