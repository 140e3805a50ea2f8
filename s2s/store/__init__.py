"""Artifacts on disk: manifests, atomic publishing, shards and the line reader."""
