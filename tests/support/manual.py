"""The examples in the docs, for tests that hold them to the program."""

import re
from pathlib import Path


def examples(page, language):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)
