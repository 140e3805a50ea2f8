"""Classification. `labelling.py` holds for any input, and the rest is for audio."""
