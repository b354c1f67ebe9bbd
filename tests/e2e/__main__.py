"""`make e2e`: build the images, then run the checks in namespaces of their own."""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

from reconciler.sandbox.processes import scratch_folder
from reconciler.sandbox.programs import fetch_program, find_program
from reconciler.util.errors import ReconcilerError
from tests.e2e import host
from tests.e2e.checks import CHECKS
from tests.e2e.images import build_images
from tests.e2e.node import Node
from tests.e2e.release import Release


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.e2e", description=__doc__)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--only",
        choices=[check.__name__ for check in CHECKS],
        action="append",
        help="run this check after `install`, and skip the rest; some checks need earlier ones",
    )
    options = parser.parse_args()
    folder, only = options.inside, options.only
    if folder and os.getpid() != 1:
        parser.error("--inside is for the run's own use")
    return inside(folder, only) if folder else outside()


def outside():
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("this needs root, on Linux")
    host.require_packages()
    # While there is still a network.
    fetch_program("kubelet")
    fetch_program("prometheus")
    find_program("helm")
    with scratch_folder() as folder:
        step("The image builds from the Dockerfile", build_images, folder)
        arguments = [*sys.argv[1:], f"--inside={folder}"]
        return host.run_isolated(sys.executable, "-m", "tests.e2e", *arguments)


def inside(folder, only):
    release = Release(step("A node joins the cluster", Node, folder))
    try:
        for check in CHECKS:
            if not only or check.__name__ in ("install", *only):
                step(check.__doc__.rstrip("."), check, release)
    except Exception:
        traceback.print_exc()
        print(release.describe(), file=sys.stderr)
        return 1
    print("All checks passed.")
    return 0


def step(title, action, *arguments):
    print(f"{title} ... ", end="", flush=True)
    began = time.monotonic()
    result = action(*arguments)
    print(f"ok ({time.monotonic() - began:.0f} s)", flush=True)
    return result


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ReconcilerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
