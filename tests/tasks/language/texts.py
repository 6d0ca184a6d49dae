"""Text for tests."""

import random

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "again.\n"]


def sentences(size, seed=0):
    """So many characters of random words, whose spelling a small model soon learns."""
    return " ".join(random.Random(seed).choices(WORDS, k=size // 3))[:size]
