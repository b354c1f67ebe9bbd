import sys
from pathlib import Path

# These options make `launch` and `start` run the program with its timeouts shortened.
SHORT_TIMEOUTS = {
    "command": [sys.executable, "-m", "tests.chaos.build", "quick"],
    "cwd": Path(__file__).parents[2],
}
