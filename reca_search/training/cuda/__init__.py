"""The step on a GPU: compiled, and replayed from CUDA graphs."""
