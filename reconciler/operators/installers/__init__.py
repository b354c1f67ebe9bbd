"""The objects that install a bundle, and how to read their progress."""
