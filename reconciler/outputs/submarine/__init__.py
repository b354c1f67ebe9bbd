"""Copying statuses to Apache Submarine's tables."""
