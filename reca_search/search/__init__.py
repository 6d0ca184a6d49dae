"""The search and the finals, proposed by Optuna and scheduled by Ray Tune."""
