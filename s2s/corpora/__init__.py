"""Readers for outside formats."""
