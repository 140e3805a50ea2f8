"""Searching for a model's best output."""
