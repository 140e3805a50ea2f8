"""Tagging the words of a text, as for named entities."""
