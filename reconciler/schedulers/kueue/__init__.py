"""Says why a run or a pod waits in Kueue.

`queues` keeps Kueue's objects as their events arrive, `rules` reads one Workload's conditions, and
`scheduler` answers the kinds' questions with both.
"""
