"""Tokenizers and sentence splitting."""
