"""Runs a training loop that a user wrote."""
