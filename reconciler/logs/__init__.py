"""From the log tails of many ranks to the one that failed, and why. It does no I/O."""
