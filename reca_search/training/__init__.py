"""Recipes, the trainer and the fast step."""
