"""Operators: from a package's name to an installed bundle, and its Ready condition."""
