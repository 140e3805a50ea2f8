"""Networks that hear: one family in each file."""
