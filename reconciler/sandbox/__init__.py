"""Real servers on loopback, and recordings to play into them.

With these, `reconciler demo`, the tests and the benchmarks run the real controller without a
cluster. The controller itself never imports them.
"""
