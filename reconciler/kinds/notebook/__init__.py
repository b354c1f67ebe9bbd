"""Kubeflow Notebooks: their phase, in PostgreSQL."""
