"""Networks for classifying and tagging text, other than the Transformer."""
