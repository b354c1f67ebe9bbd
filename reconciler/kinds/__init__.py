"""The kinds of object that we record."""
