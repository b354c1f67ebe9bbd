"""What follows from a changed row: metrics, Events, logs, notifications and an application's table.

Each output listens to a controller in `recording`, and does its slow work in a task of its own, so
that no output can hold up a row. `wiring` chooses the outputs for each kind.
"""
