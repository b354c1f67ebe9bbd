"""Runs a kind against a live cluster, and keeps its rows in PostgreSQL."""
