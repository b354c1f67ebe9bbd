"""Loads operator catalogs from files, URLs and ClusterCatalogs, for `resolution` to choose from.

`sources` polls each catalog, and `loader` has `parsing` read the changed ones in a child process.
"""
