"""Searches for saved files that crash or stall `explain`. It takes libFuzzer's flags."""

import sys

import atheris

with atheris.instrument_imports(include=["reconciler"]):
    from tests.cli.saved_file_fuzzing import damaged_file, judge


def one_input(data):
    """A few bytes are no file, so they serve as the seed of one."""
    judge(damaged_file(data) if len(data) < 5 else data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
