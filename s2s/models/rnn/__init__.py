"""The attention RNN: RNNSearch (Bahdanau et al. 2015) and, made deep, GNMT (Wu et al. 2016)."""

from s2s.models.rnn.config import RnnConfig
from s2s.models.rnn.network import AttentionRnn

__all__ = ["AttentionRnn", "RnnConfig"]
