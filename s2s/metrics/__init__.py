"""Metrics: each reduces a segment to whole numbers, and scores their sum."""

from s2s.metrics.table import METRICS, corpus_score, higher_is_better

__all__ = ["METRICS", "corpus_score", "higher_is_better"]
