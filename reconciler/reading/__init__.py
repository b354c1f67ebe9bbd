"""Reads rows back through the public views."""
