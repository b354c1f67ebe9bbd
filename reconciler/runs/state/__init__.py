"""What is known about one run now: its pods, its attempts, and the facts that the rules read."""
