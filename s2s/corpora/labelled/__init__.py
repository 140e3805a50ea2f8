"""Corpora of texts that have a label each, or a tag for each word."""
