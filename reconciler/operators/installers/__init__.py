"""Writes the objects that install a bundle, and reads their progress.

We install nothing ourselves: OLM or rukpak does. `apis` holds what differs between those two.
"""
