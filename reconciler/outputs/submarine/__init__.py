"""Copies our rows into the tables of Apache Submarine, whose server reads states from there.

`layouts` says which column gets what, `sql` builds the statement, and `mirror` runs it.
"""
