"""Corpora of audio: readers that list utterances, and the passes that fetch and split them."""
