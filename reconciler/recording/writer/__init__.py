"""Keeping PostgreSQL equal to what the engine holds."""
