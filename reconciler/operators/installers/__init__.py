"""Writes the objects that install a bundle, and reads their progress."""
