"""Who is to blame for each failed attempt.

Every rank of a failed run exits with an error, so the first exit is often a victim's. `collect.py`
gathers the evidence from the first failure on, the `by_*.py` files weigh it, and `store.py` keeps
the answer that goes into the run's row. `hangs.py` finds a run that never fails, but is silent.
"""
