"""The metrics that follow from rows."""
