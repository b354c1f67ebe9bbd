"""Splits a log in which a launcher or kubectl has put a label before each rank's lines."""

import re
from collections import defaultdict

from reconciler.logs.parse.lines import STAMP

_SAMPLE_CHARACTERS = 4000
_MAX_LABELS = 20_000
_LABELLED = re.compile(
    rf"(?P<stamp>{STAMP} )?(?:"
    r"\[pod/(?P<pod>[\w.-]{1,253})/[\w-]{1,63}\] "  # kubectl logs --prefix
    # These are the tags of Open MPI and of Horovod, which may put the date first.
    r"|(?:[\w :]{24})?\[(?:[^\s,\]]{1,300},)?(?P<mpi>\d{1,6})\] ?<std(?:out|err)>:"
    r"|\[(?P<hydra>\d{1,6})\] "  # mpiexec -prepend-rank
    r"| {0,5}(?P<srun>\d{1,6}):(?: |$)"  # srun --label
    r"|(?P<host>(?=[a-z.-]{0,80}\d)[a-z\d][a-z\d.-]{2,252}):(?: |$)"  # pdsh, as DeepSpeed uses it
    r")"
)


def split(text: str) -> dict[str, str]:
    """Return each label's lines, and the rest under "". A log that isn't merged gives nothing."""
    style = _style(text)
    if not style:
        return {}
    streams: dict[str, list[str]] = defaultdict(list)
    for line in text.split("\n"):
        match = _LABELLED.match(line)
        if match and match[style] and len(streams) < _MAX_LABELS:
            label = match[style] if style in ("pod", "host") else f"rank {int(match[style])}"
            streams[label].append((match["stamp"] or "") + line[match.end() :])
        else:
            streams[""].append(line)
    return {label: "\n".join(lines) for label, lines in streams.items()}


def _style(text: str) -> str | None:
    """Ordinary lines can begin with a number or a word and a colon, but not so many of them."""
    sample = [line for line in text[-_SAMPLE_CHARACTERS:].split("\n") if line.strip()]
    if len(text) > _SAMPLE_CHARACTERS:
        sample = sample[1:] + text[: _SAMPLE_CHARACTERS // 4].split("\n")[1:-1]
    styles = [match.lastgroup for match in map(_LABELLED.match, sample) if match]
    for style in ("pod", "mpi"):
        if style in styles:
            return style
    common = max(("srun", "host", "hydra"), key=styles.count)
    return common if styles.count(common) >= max(2, len(sample) / 3) else None
