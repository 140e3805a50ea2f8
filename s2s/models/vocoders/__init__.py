"""Networks that turn log-mel frames into samples."""
