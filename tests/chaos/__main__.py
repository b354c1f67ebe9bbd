"""`make chaos`."""

import argparse
import random
import sys
from pathlib import Path

from tests.chaos.faults import FATAL, FAULTS
from tests.chaos.trial import Trial

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--quick", action="store_true", help="shorten the program's timeouts")
parser.add_argument(
    "--without", choices=["fencing", "relist", "lease"], help="the check must then fail"
)
parser.add_argument("--logs", type=Path, help="keep the replicas' logs in this folder")
options = parser.parse_args()

draw = random.Random(options.seed)
faults = draw.choices(list(FAULTS), list(FAULTS.values()), k=options.faults)
# No process is replaced in the last third, so that a leak has time to show.
settled = len(faults) * 2 // 3
faults[settled:] = ["freeze" if fault in FATAL else fault for fault in faults[settled:]]

changes = ["quick"] * options.quick + [f"no-{options.without}"] * bool(options.without)
trial = Trial(options.seed, changes, logs=options.logs)
problems = trial.run(faults)
for name, value in trial.figures.items():
    print(f"{name}: {value}")
print(*problems, f"{len(problems)} problems", sep="\n")
sys.exit(bool(problems))
