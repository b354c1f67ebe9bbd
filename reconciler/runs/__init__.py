"""Training runs of every kind: their phase through restarts, and the cause of each failure."""
