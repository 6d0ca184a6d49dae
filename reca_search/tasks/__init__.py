"""What is learned and how it is scored: the task, its metric, and each kind of task."""
