"""Judges objects in memory, with no database."""
