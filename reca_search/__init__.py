"""Find the best activation function for a network, and test whether it really beats ReLU."""
