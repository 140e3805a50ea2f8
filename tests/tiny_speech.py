"""Tiny random speech models, saved by transformers, which is also their reference."""

import json

import tokenizers
import tones
import torch
import transformers

LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONILDCGB'"]
LANGUAGES = ["en", "de", "zh"]
POSITIONS = 40


def _saved(model, folder, extractor):
    for tensor in model.state_dict().values():  # Ones and zeros would hide a mix-up.
        if tensor.ndim == 1:
            tensor += 0.2 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.eval(), extractor


def wav2vec2(folder, kind="Wav2Vec2", normalize=True, **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(LETTERS), hidden_size=32, num_hidden_layers=2, num_attention_heads=2,
        intermediate_size=24, conv_dim=[8, 12, 16], conv_kernel=[10, 9, 8], conv_stride=[5, 8, 8],
        num_conv_pos_embedding_groups=2, initializer_range=0.3,
        **{"num_conv_pos_embeddings": 6} | settings,
    )  # fmt: skip
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate(LETTERS)}))
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    return _saved(getattr(transformers, f"{kind}ForCTC")(config), folder, extractor)


def whisper(folder, bands=80, multilingual=True):
    """Returns its tokenizer too."""
    torch.manual_seed(0)
    learner = tokenizers.ByteLevelBPETokenizer()
    texts = [f" {tones.sentence(9, seed)}" for seed in range(20)]
    learner.train_from_iterator(texts, 300, show_progress=False)
    names = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    learner.add_special_tokens([f"<|{name}|>" for name in names])
    ids = {name: learner.token_to_id(f"<|{name}|>") for name in names}
    folder.mkdir()
    learner.save(str(folder / "tokenizer.json"))
    end, size = ids["endoftext"], ids["notimestamps"] + 1502
    special = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    special["decoder_start_token_id"] = ids["startoftranscript"]
    config = transformers.WhisperConfig(
        vocab_size=size, num_mel_bins=bands, d_model=16, encoder_layers=1, decoder_layers=2,
        encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=24,
        decoder_ffn_dim=24, max_target_positions=POSITIONS, init_std=0.7,
        begin_suppress_tokens=None, tie_word_embeddings=multilingual, **special,
    )  # fmt: skip
    model = transformers.WhisperForConditionalGeneration(config)
    # As in a trained model, timestamps are unlikely one by one.
    model.proj_out.weight.data[end + 1 :] *= 0.4
    known = {
        "lang_to_id": {f"<|{code}|>": ids[code] for code in LANGUAGES},
        "task_to_id": {task: ids[task] for task in ("transcribe", "translate")},
    }
    model.generation_config = transformers.GenerationConfig(
        suppress_tokens=[*range(0, end, 3), *range(end + 1, ids["notimestamps"] + 1)],
        begin_suppress_tokens=[*range(1, end, 3), end], is_multilingual=multilingual,
        no_timestamps_token_id=ids["notimestamps"], prev_sot_token_id=ids["startofprev"],
        max_initial_timestamp_index=50, max_length=POSITIONS, **special,
        **known if multilingual else {},
    )  # fmt: skip
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    return *_saved(model, folder, extractor), learner
