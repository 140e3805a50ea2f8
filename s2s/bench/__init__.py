"""Benchmarks that users run on their own data and hardware."""
