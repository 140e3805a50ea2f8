"""Classification. `labelling.py` is for any input, `text.py` for text, and the rest for audio."""
