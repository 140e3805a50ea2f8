"""The processes that train one model together: starting them, their sums, and their faults."""
