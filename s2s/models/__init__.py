"""Model families: one module each, and one row in the table here. Each is imported when wanted."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

from s2s.models.network import Network

_CLASSES = {
    "transformer": "s2s.models.transformer:Transformer",
    "rnn": "s2s.models.rnn:AttentionRnn",
    "convs2s": "s2s.models.convs2s:ConvS2S",
    "recurrent-lm": "s2s.models.rnn.language:RecurrentLm",
    "conformer": "s2s.models.speech.conformer:Conformer",
    "convolutional": "s2s.models.speech.convolutional:Convolutional",
    "recurrent": "s2s.models.speech.recurrent:Recurrent",
    "wav2vec2": "s2s.models.speech.wav2vec2:Wav2Vec2",
    "whisper": "s2s.models.speech.whisper:Whisper",
    "cnn": "s2s.models.text.cnn:Cnn",
    "bilstm": "s2s.models.text.bilstm:BiLstm",
    "lm-encoder": "s2s.models.text.transfer:LmEncoder",
    "encoder": "s2s.models.transformer.encoder:TransformerEncoder",
    "bart-classifier": "s2s.models.transformer.encoder:BartClassifier",
    "voice": "s2s.models.voice.fast:FastVoice",
    "tacotron": "s2s.models.voice.tacotron:Tacotron",
    "centaur": "s2s.models.voice.centaur:Centaur",
    "vocoder": "s2s.models.vocoders.fourier:FourierVocoder",
    "wavenet": "s2s.models.vocoders.wavenet:WaveNet",
}


class _Families(Mapping[str, type[Network]]):
    def __getitem__(self, family: str) -> type[Network]:
        return resolve_name(_CLASSES[family])

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


class _Presets(Mapping[str, str]):
    def __getitem__(self, preset: str) -> str:
        for family, network in FAMILIES.items():
            if preset in network.presets:
                return family
        raise KeyError(preset)

    def __iter__(self) -> Iterator[str]:
        return (preset for network in FAMILIES.values() for preset in network.presets)

    def __len__(self) -> int:
        return sum(len(network.presets) for network in FAMILIES.values())


FAMILIES = _Families()
PRESETS = _Presets()
"""The family of each preset."""
