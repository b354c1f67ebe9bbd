"""Small tools for text, times and files. They lie below all other layers, so any may use them.

A function belongs here once two packages need it, and if it knows nothing of runs or the database.
"""
