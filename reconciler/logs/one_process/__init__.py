"""From the lines of one process to how it ended.

`errors.py` gathers the lines into errors, `survival.py` drops those that the process got over, and
`deciding.py` picks the one that ended it. `ending.py` runs the three, and keeps only a digest.
"""
