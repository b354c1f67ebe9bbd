"""Webhooks and alerts. Both follow what is committed, and neither holds up a row."""
