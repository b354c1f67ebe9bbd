"""Chooses the bundle that an Operator should have, from the loaded catalogs.

`resolve` chooses for one Operator alone. `peers` then holds back a choice that conflicts with
another Operator's. What is left goes to `installers`.
"""
