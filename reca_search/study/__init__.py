"""The study file and the study folder."""
