"""Tells what state Notebooks, JobSets and Operators are in, and why."""

__version__ = "0.2.0"
