"""What decides when a run or a pod may start, and why it hasn't yet."""
