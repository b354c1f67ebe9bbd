"""JobSets: their phase through restarts, and the root cause of each failure."""
