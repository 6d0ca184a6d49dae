"""Replaces the activations of a model that was not written to take one."""
