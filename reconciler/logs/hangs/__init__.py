"""From dumps of a run that hangs to the rank that the others wait for.

A hang prints no error, so the evidence is where each rank stands. `parse/stack_dumps.py` and
`parse/flight_recorder.py` read that, and the two files here find the odd one out.
"""
