"""Tells the files that lie beside the ranks' logs, such as `requirements.txt`, from those logs.

A rank that hangs prints no error, so without this any such file could be blamed for a hang.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from reconciler.logs.model import Ending
from reconciler.logs.parse.lines import shows_progress
from reconciler.logs.parse.places import rank_in_name

_LINES_SEARCHED = 200
_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"\d")
_SUFFIX = re.compile(r"\.(log|txt|out|err)(?:\.\d+)?(?:\.gz)?$")
_ROLES = {"master", "chief", "head", "launcher", "worker", "stdout", "stderr"}


def shows_no_process(ending: Ending, text: str) -> bool:
    if ending.shows_error or ending.has_finished or ending.relayed or ending.rank is not None:
        return False
    return not any(map(shows_progress, text.rsplit("\n", _LINES_SEARCHED)[-_LINES_SEARCHED:]))


def named_unlike_ranks(names: Sequence[str], endings: Sequence[Ending]) -> list[str]:
    """Names show this only if the logs that have errors are numbered, as `rank3.log` is."""
    erring = [each.name for each in endings if each.shows_error]
    if not (erring and all(map(_NUMBER.search, erring))):
        return []
    usual = _ROLES.union(*map(_words_of, erring)) - {"rank"}
    unlike = [
        name for name in names if usual.isdisjoint(_words_of(name)) and rank_in_name(name) is None
    ]
    if None not in map(rank_in_name, erring):
        return unlike
    # The logs may be named for their hosts, whose names need have no word in common.
    suffixes = set(map(_suffix_of, erring))
    return [
        name
        for name in unlike
        if not _NUMBER.search(PurePath(name).name) or _suffix_of(name) not in suffixes
    ]


def _suffix_of(name: str) -> str:
    """A rank that printed no error may have only `NAME.out`."""
    found = _SUFFIX.search(name.lower())
    return found[1].replace("err", "out") if found else ""


def _words_of(name: str) -> list[str]:
    return _WORD.findall(PurePath(name).stem.lower())
