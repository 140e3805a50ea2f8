"""The Transformer (Vaswani et al. 2017). Configured, it is also T5, BART, Marian and GPT-2."""

from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.network import Transformer

__all__ = ["Transformer", "TransformerConfig"]
