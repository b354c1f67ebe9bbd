"""The report on GPU time, failures and bad nodes."""
