"""The one training loop, which knows no task by name."""
