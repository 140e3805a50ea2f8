"""Speech synthesis: a voice writes log-mel frames, and a vocoder makes samples of them."""
