"""Data sets: sources, the decoded cache, splits and augmented batches."""
