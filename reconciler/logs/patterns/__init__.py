"""What libraries and launchers print when they fail, as tables of regular expressions.

`matching` tries the tables on each line of a log, and an earlier entry outranks a later one. The
entry that matches tells the later steps the line's cause, and whether the fault is the process's
own or a peer's. Every pattern matches a real line in `tests/logs/data/lines`, which has its source.
"""
