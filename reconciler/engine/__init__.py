"""Turns events into rows, with no I/O and no clock."""
