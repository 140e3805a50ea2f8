"""Networks that turn text into log-mel frames."""
