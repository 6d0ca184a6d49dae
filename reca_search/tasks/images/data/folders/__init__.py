"""Data sets that are folders of image files: their classes, splits, groups and bit depth."""
