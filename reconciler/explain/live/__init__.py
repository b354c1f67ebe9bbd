"""Judging objects of the live cluster."""
