"""Metrics as per-example statistics that sum exactly."""
