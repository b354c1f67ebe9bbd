"""The program's own logs and its registry of metrics, which every layer that does I/O uses.

Each part declares the metrics that it feeds. Those about workloads are in `outputs/metrics`.
"""
