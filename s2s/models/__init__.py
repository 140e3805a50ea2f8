"""Model families: one file each, and one row in the table here."""

from s2s.errors import unknown_name
from s2s.models.seq2seq import Seq2Seq
from s2s.models.transformer import Transformer

FAMILIES: dict[str, type[Seq2Seq]] = {"transformer": Transformer}


def family_of_preset(preset: str) -> str:
    presets = {name: family for family, network in FAMILIES.items() for name in network.presets}
    if preset not in presets:
        raise unknown_name("model", preset, presets)
    return presets[preset]
