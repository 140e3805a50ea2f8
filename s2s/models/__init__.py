"""Model families: one module each, and one row in the table here."""

from s2s.models.convs2s import ConvS2S
from s2s.models.network import Network
from s2s.models.rnn import AttentionRnn
from s2s.models.rnn.language import RecurrentLm
from s2s.models.speech.conformer import Conformer
from s2s.models.speech.convolutional import Convolutional
from s2s.models.speech.recurrent import Recurrent
from s2s.models.speech.wav2vec2 import Wav2Vec2
from s2s.models.speech.whisper import Whisper
from s2s.models.transformer import Transformer

FAMILIES: dict[str, type[Network]] = {
    "transformer": Transformer,
    "rnn": AttentionRnn,
    "convs2s": ConvS2S,
    "recurrent-lm": RecurrentLm,
    "conformer": Conformer,
    "convolutional": Convolutional,
    "recurrent": Recurrent,
    "wav2vec2": Wav2Vec2,
    "whisper": Whisper,
}
PRESETS = {preset: family for family, network in FAMILIES.items() for preset in network.presets}
"""The family of each preset."""
