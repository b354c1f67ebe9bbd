"""Judging saved objects and watch events."""
