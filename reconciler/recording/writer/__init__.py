"""Keeps PostgreSQL equal to what the engine holds.

The engine only marks what has changed. `sync` claims the scope, reads it again after any doubt, and
has `commits` write the rows and `accounts` the GPU time. A standby writes no rows, and only passes
on the culprits and the ends of pods that the leader missed.
"""
