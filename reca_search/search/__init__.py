"""The stages of a study: what trains next, what is stopped, and who reaches the finals."""
