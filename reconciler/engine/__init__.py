"""Turns events into rows and GPU intervals, with no I/O and no clock.

An `Engine` hands each event to its kind's tracker, and asks that for verdicts. It keeps the rows in
`buffer` and the GPU time in `accounts`, each beside what is known to be stored. `recording` and
`explain` both drive it, so a verdict is the same with a database and without one.
"""
