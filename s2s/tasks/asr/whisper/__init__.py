"""Recognition and translation by Whisper, whose decoder writes the text of 30 s at a time."""
