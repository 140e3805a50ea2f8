"""A pretrained model's tokenizer as ours: its pieces, and the special ids around them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from s2s.convert.family import Family
from s2s.convert.generation import Generation
from s2s.convert.sources import Document, Source
from s2s.convert.tokenizer_json import Json, as_files, assemble, pair_frame, token_text
from s2s.corpora.languages import normalize
from s2s.errors import S2SError
from s2s.text.imported import MarianPieces, TokenizersPieces
from s2s.text.tokenizer import TYPED_TAG, Conventions, Tokenizer

_CONTROL_ROLES = ("bos", "eos", "pad", "unk", "cls", "sep")
_USUAL_CONTROLS = ("<s>", "</s>", "<pad>", "<unk>", "<|endoftext|>", "[PAD]", "[UNK]")


def import_tokenizer(
    source: Source, settings: Document, family: Family, generation: Generation
) -> Tokenizer:
    """`settings` is the model's tokenizer_config.json."""
    kind = _kind(settings, family)
    conventions = Conventions(
        vocab_size=family.vocab_size,
        bos_id=generation.bos_id,
        eos_id=generation.eos_id,
        never_output=generation.banned,
        source_end=[],
        opening=generation.opening,
        prompts={target: text for (_, target), text in family.prompts().items()},
        prompts_from=next((language for language, _ in family.prompts()), ""),
        other_prompts=family.other_prompts(),
        tidy_spaces=settings.get("clean_up_tokenization_spaces", False),
    )
    if kind == "MarianTokenizer":
        return _marian(source, settings, conventions)
    stored, pieces = assemble(source, settings, kind)
    return _from_json(source, settings, stored, pieces, conventions, generation.continues)


def import_encoder_tokenizer(
    source: Source, settings: Document, family: Family
) -> tuple[Tokenizer, bool]:
    """And whether it gives the second text of a pair another token type."""
    stored, pieces = assemble(source, settings, _kind(settings, family))
    separator, marks_second_text = pair_frame(source, stored)
    before, after = pieces.frame()
    if not (before and after):
        raise S2SError(f"{source.name}: its tokenizer puts no special token before or after a text")
    conventions = Conventions(family.vocab_size, before[0], after[-1], [], [], separator=separator)
    return _from_json(source, settings, stored, pieces, conventions, False), marks_second_text


def _kind(settings: Document, family: Family) -> str:
    settings.require(auto_map=None)
    usual = family.config.get("tokenizer_class", family.tokenizer)
    return settings.get("tokenizer_class", usual).removesuffix("Fast")


def _from_json(
    source: Source,
    settings: Document,
    stored: Json,
    pieces: TokenizersPieces,
    given: Conventions,
    continues: bool,
) -> Tokenizer:
    model, added = stored["model"], stored["added_tokens"]
    named = {token_text(settings.values.get(f"{role}_token")) for role in _CONTROL_ROLES}
    controls = {token["id"] for token in added if token["content"] in {*named, *_USUAL_CONTROLS}}
    special = {token["id"] for token in added if token["special"]}
    controls = controls & special | {given.bos_id, given.eos_id}
    # Other special tokens, such as <mask> and <extra_id_0>, are there to be typed.
    for token in added:
        token["special"] = token["id"] in controls
    if model["type"] == "Unigram":
        # It would still find them among its pieces. No word that it is given holds a space.
        for token in filter(lambda token: token["id"] in controls, added):
            if token["id"] < len(model["vocab"]):
                token["content"] = model["vocab"][token["id"]][0] = f"{token['content']} "

    before, after = pieces.frame()
    if continues:  # A source is a prompt, with no end token.
        before, after = [given.bos_id] if settings.get("add_bos_token", False) else before, []
    ids = {piece: id_ for id_, piece in pieces.vocabulary().items()}
    conventions = replace(
        given,
        source_start=before,
        source_end=after,
        unknown_id=ids.get(model.get("unk_token"), model.get("unk_id")),
        tidy_spaces=given.tidy_spaces and model["type"] != "BPE",
    )
    conventions = fitted(source, conventions, ids.values(), special | controls)
    return Tokenizer("huggingface", as_files(stored), conventions=conventions)


def _marian(source: Source, settings: Document, given: Conventions) -> Tokenizer:
    settings.require(separate_vocabs=False, sp_model_kwargs={})
    files = {name: source.path(name).read_bytes() for name in MarianPieces.FILES}
    vocabulary = source.document("vocab.json")
    ids = {piece: vocabulary.get(piece, 0) for piece in vocabulary.values}
    if missing := {"<unk>", "<pad>"} - ids.keys():
        raise S2SError(f"{vocabulary.name}: has no {min(missing)}")
    for token in settings.get("added_tokens_decoder", dict[str, object]()).values():
        if token_text(token) not in ("</s>", "<unk>", "<pad>"):
            raise settings.refusal("added_tokens_decoder", "s2s adds no tokens to Marian's")
    own = {tag[1]: id_ for piece, id_ in ids.items() if (tag := TYPED_TAG.fullmatch(piece))}
    # Datasets spell languages in one way, so tags go by that, where it tells them apart.
    counts = Counter(map(normalize, own))
    names = {name: normalize(name) for name in own if counts[normalize(name)] == 1}
    conventions = replace(
        given,
        never_output=[*given.never_output, ids["<pad>"]],
        source_end=[given.eos_id],
        tags={names.get(name, name): id_ for name, id_ in own.items()},
        tag_names=names,
        unknown_id=ids["<unk>"],
    )
    special = {given.eos_id, ids["<unk>"], ids["<pad>"]}
    conventions = fitted(source, conventions, ids.values(), special)
    try:
        return Tokenizer("marian", files, conventions=conventions)
    except (RuntimeError, ValueError) as error:
        raise S2SError(f"{source.name}: its source.spm or target.spm is damaged") from error


def fitted(
    source: Source, conventions: Conventions, ids: Collection[int], special: set[int]
) -> Conventions:
    """An embedding may have spare rows, which are never output, but not too few."""
    if (needed := max(ids) + 1) > conventions.vocab_size:
        raise S2SError(
            f"{source.name}: its tokenizer has {needed} ids, but its config.json has "
            f"vocab_size={conventions.vocab_size}"
        )
    spare = set(range(conventions.vocab_size)).difference(ids, [conventions.eos_id])
    never = sorted(spare.union(conventions.never_output))
    return replace(conventions, never_output=never, silent=sorted(spare | special))
