"""The report on GPU time, failures and bad nodes.

It sums up the public views for a period, and returns data. The `report` command, the pages and the
API each show that same data, so their figures agree.
"""
