"""Loads operator catalogs from files, URLs and ClusterCatalogs."""
