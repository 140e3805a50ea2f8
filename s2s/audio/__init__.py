"""Reading audio, and turning it into features. `read` and `settings` import no torch."""
