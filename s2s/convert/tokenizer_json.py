"""A pretrained tokenizer as one `tokenizer.json`, from whichever files the model has."""

from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from s2s.convert.sources import Document, Source
from s2s.errors import S2SError

_T5, _GPT2 = "T5Tokenizer", "GPT2Tokenizer"
_ROBERTA = ("BartTokenizer", "RobertaTokenizer")
_UNIGRAM = 1


def assemble(source: Source, settings: Document, kind: str) -> tokenizers.Tokenizer:
    """The tokenizer that transformers would load for the class `kind`."""
    try:
        if path := source.find("tokenizer.json"):
            backend = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        elif kind == _T5 and source.find("spiece.model"):
            backend = _from_sentencepiece(source, settings)
        elif kind in (_GPT2, *_ROBERTA) and source.find("vocab.json"):
            backend = _from_merges(source, kind)
        else:
            raise S2SError(
                f"{source.name}: has no tokenizer.json, nor other files for a {kind} that s2s "
                "reads; `save_pretrained` its tokenizer into the folder"
            )
        _add_tokens(backend, source, settings)
    except (S2SError, OSError):
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise S2SError(f"{source.name}: its tokenizer is damaged ({error})") from error
    backend.no_padding()
    backend.no_truncation()
    # For these classes, transformers goes by the class and its settings, whatever the file says.
    if kind == _T5 and isinstance(backend.model, models.Unigram):
        words = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        backend.pre_tokenizer = pre_tokenizers.Sequence(words)
        backend.decoder = decoders.Metaspace()
    elif kind in (_GPT2, *_ROBERTA):
        spaced = settings.get("add_prefix_space", False)
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
        backend.decoder = decoders.ByteLevel()
    return backend


def token_text(token: Any) -> str | None:
    """Settings give a token as its text, or as an object that holds it."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _from_sentencepiece(source: Source, settings: Document) -> tokenizers.Tokenizer:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(source.path("spiece.model").read_bytes())
    if model.trainer_spec.model_type != _UNIGRAM or model.trainer_spec.byte_fallback:
        raise S2SError(f"{source.name}/spiece.model: not a plain unigram model; add tokenizer.json")
    sentinels = [f"<extra_id_{n}>" for n in reversed(range(settings.get("extra_ids", 100)))]
    pieces = {piece.piece: piece.score for piece in model.pieces}
    pieces |= {name: 0.0 for name in sentinels if name not in pieces}
    backend = tokenizers.Tokenizer(
        models.Unigram(list(pieces.items()), model.trainer_spec.unk_id, False)
    )
    if rules := model.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(rules)
    backend.add_special_tokens(["<pad>", "</s>", "<unk>", *sentinels])
    backend.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", backend.token_to_id("</s>"))]
    )
    return backend


def _from_merges(source: Source, kind: str) -> tokenizers.Tokenizer:
    files = (str(source.path(name)) for name in ("vocab.json", "merges.txt"))
    backend = tokenizers.Tokenizer(models.BPE.from_file(*files))
    if kind == _GPT2:
        backend.add_special_tokens(["<|endoftext|>"])
        return backend
    backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)])
    end, start = ((token, backend.get_vocab()[token]) for token in ("</s>", "<s>"))
    backend.post_processor = processors.RobertaProcessing(end, start)
    return backend


def _add_tokens(backend: tokenizers.Tokenizer, source: Source, settings: Document) -> None:
    """Those that were added for fine-tuning, which only the settings may list."""
    listed = {
        int(id_): t for id_, t in settings.get("added_tokens_decoder", dict[str, Any]()).items()
    }
    if not listed and "tokenizer.json" not in source.used:
        special = list(map(token_text, settings.get("additional_special_tokens", list[Any]())))
        for text, id_ in source.document("added_tokens.json").values.items():
            listed[id_] = {"content": text, "special": text in special}
    known = backend.get_added_tokens_decoder()
    for id_, token in sorted(listed.items()):
        if id_ not in known:
            flags = {
                k: token[k] for k in ("lstrip", "rstrip", "normalized", "special") if k in token
            }
            backend.add_tokens([AddedToken(token["content"], **flags)])
        if backend.token_to_id(token["content"]) != id_:
            raise S2SError(f"{source.name}: its files disagree on the id of {token['content']}")
