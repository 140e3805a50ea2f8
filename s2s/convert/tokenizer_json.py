"""A pretrained tokenizer as one `tokenizer.json`, from whichever files the model has.

It is built as plain JSON, in version 1.0 of that format. Every release of `tokenizers` reads this,
but the newest write only a later one, and a model must load wherever it is copied.
"""

import base64
import json
from typing import Any

from s2s.convert.sources import Document, Source
from s2s.errors import S2SError
from s2s.text.imported import TokenizersPieces

type Json = dict[str, Any]

_T5, _GPT2 = "T5Tokenizer", "GPT2Tokenizer"
_ROBERTA = ("BartTokenizer", "RobertaTokenizer")
_BERT = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")
_SENTENCEPIECE = (_T5, "AlbertTokenizer", "XLMRobertaTokenizer")
_UNIGRAM = 1
_FLAGS = ("lstrip", "rstrip", "normalized", "special")
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}


def assemble(source: Source, settings: Document, kind: str) -> tuple[Json, TokenizersPieces]:
    """The tokenizer that transformers would load for the class `kind`: as JSON, and loaded."""
    try:
        if source.find("tokenizer.json"):
            stored, tokens = _from_json(source.document("tokenizer.json"))
        elif kind == _T5 and source.find("spiece.model"):
            stored, tokens = _from_sentencepiece(source, settings)
        elif kind in (_GPT2, *_ROBERTA) and source.find("vocab.json"):
            stored, tokens = _from_merges(source, kind)
        elif kind in _BERT and source.find("vocab.txt"):
            stored, tokens = _from_word_pieces(source, settings)
        else:
            raise S2SError(
                f"{source.name}: has no tokenizer.json, nor other files for a {kind} that s2s "
                "reads; `save_pretrained` its tokenizer into the folder"
            )
        stored |= {"version": "1.0", "padding": None, "truncation": None}
        stored["added_tokens"] = _added_tokens(stored["model"], tokens, source, settings)
        # For these classes transformers goes by the settings, whatever the file says.
        if kind in _SENTENCEPIECE and stored["model"]["type"] == "Unigram":
            words = [{"type": "WhitespaceSplit"}, _METASPACE]
            stored["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": words}
            stored["decoder"] = _METASPACE
        elif kind in (_GPT2, *_ROBERTA):
            spaced = settings.get("add_prefix_space", False)
            stored["pre_tokenizer"] = _BYTE_LEVEL | {"add_prefix_space": spaced}
            stored["decoder"] = _BYTE_LEVEL
        elif kind in _BERT:
            stored |= _bert_steps(settings)
        return stored, TokenizersPieces(as_files(stored))
    except (S2SError, OSError):
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise S2SError(f"{source.name}: its tokenizer is damaged ({error!r})") from error


def as_files(stored: Json) -> dict[str, bytes]:
    text = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))
    return {"tokenizer.json": text.encode()}


def pair_frame(source: Source, stored: Json) -> tuple[list[int], bool]:
    """The ids between the two texts of a pair, and whether the second is of another token type."""
    step = stored.get("post_processor") or {}
    if step.get("type") == "BertProcessing":
        return [step["sep"][1]], True
    if step.get("type") == "RobertaProcessing":
        return [step["sep"][1]] * 2, False
    template = step.get("pair", [])
    if len(texts := [n for n, part in enumerate(template) if "Sequence" in part]) != 2:
        raise S2SError(f"{source.name}: its tokenizer.json does not say how two texts are joined")
    between = [part["SpecialToken"]["id"] for part in template[texts[0] + 1 : texts[1]]]
    ids = [id_ for name in between for id_ in step["special_tokens"][name]["ids"]]
    return ids, template[texts[1]]["Sequence"]["type_id"] > 0


def token_text(token: Any) -> str | None:
    """Settings give a token as its text, or as an object that holds it."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _from_json(document: Document) -> tuple[Json, list[Json]]:
    document.require(version="1.0")
    model = document.values["model"]
    if "type" not in model:  # Early files leave it to be told from the fields.
        marks = {"merges": "BPE", "unk_id": "Unigram", "continuing_subword_prefix": "WordPiece"}
        model["type"] = next((marks[field] for field in marks if field in model), "WordLevel")
    model |= {"dropout": None} if model["type"] == "BPE" else {}
    return dict(document.values), document.get("added_tokens", list[Json]())


def _from_sentencepiece(source: Source, settings: Document) -> tuple[Json, list[Json]]:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(source.path("spiece.model").read_bytes())
    if model.trainer_spec.model_type != _UNIGRAM or model.trainer_spec.byte_fallback:
        raise S2SError(f"{source.name}/spiece.model: not a plain unigram model; add tokenizer.json")
    sentinels = [f"<extra_id_{n}>" for n in reversed(range(settings.get("extra_ids", 100)))]
    pieces = {piece.piece: piece.score for piece in model.pieces}
    pieces |= {name: 0.0 for name in sentinels if name not in pieces}
    vocabulary = list(map(list, pieces.items()))
    stored: Json = {
        "model": {"type": "Unigram", "unk_id": model.trainer_spec.unk_id, "vocab": vocabulary}
    }
    if rules := base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode():
        stored["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": rules}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    end = {"id": "</s>", "ids": [list(pieces).index("</s>")], "tokens": ["</s>"]}
    stored["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [text, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"</s>": end},
    }
    return stored, _special("<pad>", "</s>", "<unk>", *sentinels)


def _from_merges(source: Source, kind: str) -> tuple[Json, list[Json]]:
    ids = source.document("vocab.json").values
    lines = source.path("merges.txt").read_text("utf-8").removesuffix("\n").split("\n")
    merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
    stored: Json = {"model": {"type": "BPE", "vocab": ids, "merges": merges}}
    if kind == _GPT2:
        return stored, _special("<|endoftext|>")
    stored["post_processor"] = _BYTE_LEVEL | {
        "type": "RobertaProcessing",
        "cls": ["<s>", ids["<s>"]],
        "sep": ["</s>", ids["</s>"]],
    }
    return stored, _special("<s>", "<pad>", "</s>", "<unk>") + _special("<mask>", lstrip=True)


def _from_word_pieces(source: Source, settings: Document) -> tuple[Json, list[Json]]:
    lines = source.path("vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    ids = {piece: id_ for id_, piece in enumerate(lines)}
    names = {
        role: token_text(settings.values.get(f"{role}_token")) or f"[{role.upper()}]"
        for role in ("pad", "unk", "cls", "sep", "mask")
    }
    model: Json = {"type": "WordPiece", "vocab": ids, "unk_token": names["unk"]}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    frame = {role: [names[role], ids[names[role]]] for role in ("cls", "sep")}
    stored = {"model": model, "post_processor": {"type": "BertProcessing", **frame}}
    return stored, _special(*names.values())


def _bert_steps(settings: Document) -> Json:
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.values.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _special(*texts: str, **flags: bool) -> list[Json]:
    return [{"content": text, "special": True, **flags} for text in texts]


def _added_tokens(
    model: Json, tokens: list[Json], source: Source, settings: Document
) -> list[Json]:
    """`tokens`, and those that were added for fine-tuning, which only the settings may list."""
    ids = model["vocab"]
    ids = ids if isinstance(ids, dict) else {piece: n for n, (piece, _) in enumerate(ids)}
    added: dict[str, Json] = {}
    free = len(model["vocab"])

    def add(token: Json) -> None:
        """A token that is not yet known takes the next id, whichever its file gives it."""
        nonlocal free
        text = token["content"]
        id_ = added[text]["id"] if text in added else ids.get(text, free)
        free = max(free, id_ + 1)
        usual = dict.fromkeys(["single_word", *_FLAGS], False)
        added[text] = usual | {"normalized": not token.get("special")} | token | {"id": id_}

    for token in tokens:
        add(token)
    known = {token["id"] for token in added.values()}
    for id_, token in sorted(_listed_tokens(source, settings).items()):
        if id_ not in known:
            add({key: token[key] for key in ("content", *_FLAGS) if key in token})
        if added.get(token["content"], {}).get("id") != id_:
            raise S2SError(f"{source.name}: its files disagree on the id of {token['content']}")
    return sorted(added.values(), key=lambda token: token["id"])


def _listed_tokens(source: Source, settings: Document) -> dict[int, Json]:
    listed = {
        int(id_): t for id_, t in settings.get("added_tokens_decoder", dict[str, Any]()).items()
    }
    if not listed and "tokenizer.json" not in source.used:
        special = list(map(token_text, settings.get("additional_special_tokens", list[Any]())))
        for text, id_ in source.document("added_tokens.json").values.items():
            listed[id_] = {"content": text, "special": text in special}
    return listed
