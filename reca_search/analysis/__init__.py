"""Everything that is read from a study folder: verdict, importance, plots and report."""
