"""The logs with known answers that the tests and the benchmark share.

`written` holds failures that a model wrote after public bug reports, with model-labelled answers.
`recorded` holds the attempts of real PyTorch runs, each with one planted fault.
`launched` holds logs of many processes: real ones of seven launchers, and model-written ones,
which have a `source`. `hung` holds the dumps of real runs that hang, as Latin-1.
"""

import json
import lzma
from pathlib import Path

from reconciler.logs.diagnosis import diagnose, read_ending
from reconciler.logs.model import RankLog
from reconciler.util.times import parse_time


def _load(name):
    return json.loads(
        lzma.decompress((Path(__file__).parent / f"data/{name}.json.xz").read_bytes())
    )


WRITTEN = _load("written")
RECORDED = _load("recorded")
LAUNCHED = _load("launched")
HUNG = _load("hung")


def judge(logs, complete=True):
    """Take RankLogs, or a dictionary from names to texts."""
    if isinstance(logs, dict):
        logs = [RankLog(name, text) for name, text in logs.items()]
    return diagnose([read_ending(log) for log in logs], complete=complete)


def as_pods(attempt):
    return [
        RankLog(
            rank["name"],
            rank["text"] or "",
            tuple(rank["aliases"]),
            parse_time(rank["exited_at"]),
            rank["exit_code"],
        )
        for rank in attempt["ranks"]
    ]


def as_files(attempt, stamps=True):
    texts = {rank["name"]: rank["text"] for rank in attempt["ranks"] if rank["text"] is not None}
    if stamps:
        return texts
    return {
        name: "\n".join(line.partition(" ")[2] for line in text.split("\n"))
        for name, text in texts.items()
    }
