"""Each stage as a plain function."""
