"""The study folder: its records, resuming, the Optuna view and upgrades of its format."""
