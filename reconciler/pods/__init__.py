"""Pods, and why one is not working."""
