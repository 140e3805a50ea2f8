"""Tiny random models of each family, saved by transformers, which is also the reference."""

import io
import json
import random
import shutil
import warnings

import pytest
import sentencepiece
import tokenizers
import torch
import transformers

import s2s as api
from s2s.ops import Packed
from s2s.store.cache import cache_folder

WORDS = "the a dog dogs cat man woman plays runs sees in on snow park red small two and with Hund"
POSITIONS = 48
_BART = {
    "d_model": 16,
    "max_position_embeddings": POSITIONS,
    "init_std": 0.3,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
}


def sentences(count, seed=0):
    draw = random.Random(seed)
    words = [*WORDS.split(), "<b>", "</b>,", "translate", "English", "German:", "to", "quick"]
    return [" ".join(draw.choices(words, k=draw.randint(2, 7))) + "." for _ in range(count)]


def unigram(texts, **ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=70, bos_id=-1,
        hard_vocab_limit=False, minloglevel=2, **ids,
    )  # fmt: skip
    return model.getvalue()


def merges(folder, before, after):
    """Write vocab.json and merges.txt, with special tokens around the learnt ones."""
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(sentences(200), 300, special_tokens=before, show_progress=False)
    learner.save_model(str(folder))
    ids = learner.get_vocab()
    (folder / "vocab.json").write_text(json.dumps(ids | {after: len(ids)}))
    return len(ids) + 1


def t5(folder, **settings):
    (folder / "spiece.model").write_bytes(unigram(sentences(200), pad_id=0, eos_id=1, unk_id=2))
    prompts = {"translation_en_to_de": {"prefix": "translate English to German: "}}
    prompts["translation_en_to_fr"] = {"prefix": "to the park: "}
    config = transformers.T5Config(
        vocab_size=192, d_model=16, d_kv=6, num_heads=3, d_ff=24, num_layers=3,
        num_decoder_layers=2, relative_attention_num_buckets=8, relative_attention_max_distance=12,
        decoder_start_token_id=0, task_specific_params=prompts, **settings,
    )  # fmt: skip
    model = transformers.T5ForConditionalGeneration(config)
    model.shared.weight.data *= 0.2  # Or it would only repeat its start token.
    return model


def t5_gated(folder):
    return t5(folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False)


def t5_untied(folder):
    model = t5_gated(folder)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return model


def bart(folder):
    size = merges(folder, ["<s>", "<pad>", "</s>", "<unk>"], "<mask>")
    config = transformers.BartConfig(vocab_size=size, scale_embedding=True, **_BART)
    model = transformers.BartForConditionalGeneration(config)
    model.generation_config.forced_bos_token_id = 0
    return model


def marian(folder, tags=()):
    pieces = ["</s>", "<unk>", *tags]
    for side, texts in (("source", sentences(200)), ("target", map(str.title, sentences(200)))):
        (folder / f"{side}.spm").write_bytes(model := unigram(texts))
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces += processor.id_to_piece(list(range(len(processor))))
    ids = {piece: n for n, piece in enumerate([*dict.fromkeys(pieces), "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    settings = {"source_lang": "en", "target_lang": "gem" if tags else "de"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    pad = ids["<pad>"]
    config = transformers.MarianConfig(
        vocab_size=len(ids), pad_token_id=pad, decoder_start_token_id=pad, scale_embedding=True,
        activation_function="swish", **_BART,
    )  # fmt: skip
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[pad]]
    model.final_logits_bias[0, pad] = 50
    return model


def marian_tagged(folder):
    return marian(folder, [">>deu<<", ">>nld<<"])


def gpt2(folder):
    size = merges(folder, [], "<|endoftext|>")
    config = transformers.GPT2Config(
        vocab_size=size, n_embd=16, n_head=2, n_layer=2, n_positions=POSITIONS,
        bos_token_id=size - 1, eos_token_id=size - 1, initializer_range=0.3,
    )  # fmt: skip
    return transformers.GPT2LMHeadModel(config)


BUILDERS = {f.__name__: f for f in (t5, t5_gated, t5_untied, bart, marian, marian_tagged, gpt2)}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    (kernels := cache_folder() / "kernels").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "kernels").symlink_to(kernels)  # They take a while to compile.
    monkeypatch.setenv("S2S_CACHE", str(tmp_path / "cache"))
    warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")


@pytest.fixture(scope="session")
def texts():
    return sentences(12, seed=1)


@pytest.fixture
def tiny(tmp_path_factory, tmp_path):
    """A copy of a tiny model's folder, for the test to change."""

    def folder_of(name):
        original = tmp_path_factory.getbasetemp() / f"tiny-{name}"
        if not original.exists():
            original.mkdir()
            torch.manual_seed(0)
            model = BUILDERS[name](original)
            # Norms start at one and biases at zero, which would hide a mix-up between them.
            for tensor in model.state_dict().values():
                if tensor.ndim == 1 or len(tensor) == 1:
                    tensor += 0.2 * torch.randn_like(tensor)
            model.save_pretrained(original)
        return shutil.copytree(original, tmp_path / name)

    return folder_of


@pytest.fixture(scope="session")
def edit():
    """Set keys in a JSON file."""

    def update(path, **values):
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values)
        )

    return update


@pytest.fixture(scope="session")
def compare():
    """Check logits and greedy text against transformers; return the largest difference."""

    @torch.no_grad()
    def check(name, texts, length=16):
        ours, path = api.load(name, device="cpu", precision="fp32"), str(name).removeprefix("hf:")
        continues = ours.task.name == "lm"
        kind = (
            transformers.AutoModelForCausalLM if continues else transformers.AutoModelForSeq2SeqLM
        )
        theirs = kind.from_pretrained(path, dtype=torch.float32).eval()
        their_tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        spare = list(range(len(their_tokenizer), theirs.config.vocab_size))
        sources, previous, logits, expected = [], [], [], []
        for text in texts:
            source = their_tokenizer(text, return_tensors="pt").input_ids
            whole = theirs.generate(
                source, max_new_tokens=length, num_beams=1, forced_eos_token_id=None,
                suppress_tokens=spare or None,
            )  # fmt: skip
            start = source.shape[1] - 1 if continues else 0
            inputs = (whole,) if continues else (source, None, whole)
            logits.append(theirs(*inputs).logits[0, start:])
            sources.append(source[0].tolist())
            previous.append(whole[0, start:].tolist())
            expected.append(their_tokenizer.decode(previous[-1][1:], skip_special_tokens=True))
        assert ours.task.tokenizer.encode_source(texts) == sources
        found = ours.task.network.predict(Packed.of(sources), Packed.of(previous)).logits()
        difference = float((found - torch.cat(logits)).abs().max())
        assert difference < 1e-3
        limit = length - len(ours.task.tokenizer.opening)
        assert ours.decode(texts, beam=1, max_length=limit, whole=not continues or None) == expected
        assert any(expected)
        return difference

    return check
