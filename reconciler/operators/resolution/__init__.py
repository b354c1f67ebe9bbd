"""Chooses the bundle that an Operator should have."""
