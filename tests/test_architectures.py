"""What every architecture must do: decode as it trains, and learn through the one loop."""

import pytest
import torch

import s2s as api
from s2s import ops
from s2s.models import FAMILIES, PRESETS
from s2s.ops import Operations, Packed
from s2s.ops.cpu.operations import CpuOperations

START, VOCABULARY = 2, 11
SOURCES = [[4, 9, 7, 3], [5], [8, 6] * 9 + [3]]

SMALL = {"encoder_layers": 2, "decoder_layers": 2, "width": 24}
TOYS = {
    "transformer-tiny": SMALL | {"heads": 2, "feed_forward": 40},
    "rnnsearch": {"width": 24, "attention_width": 10},
    "gnmt": SMALL | {"attention_width": 10},
    "convs2s": SMALL,
}
RELATIVE = {"positions": "relative", "relative_buckets": 8, "relative_distance": 10}
TRANSFORMERS = {
    "decoder only": {"encoder_layers": 0, "positions": "learned"},
    "decoder only, relative": {"encoder_layers": 0, **RELATIVE},
    "relative": RELATIVE | {"norm": "rms", "bias": False, "head_size": 8, "scale_output": True},
    "learned": {"positions": "learned", "embedding_norm": True, "scale_embedding": False},
    "post-norm": {"norm_place": "after", "activation": "gelu"},
    "gated": {"gated": True, "activation": "gelu_tanh"},
    "untied": {"tied_output": False},
    "output bias": {"output_bias": True, "activation": "silu"},
}
ARCHITECTURES = {preset: (preset, {}) for preset in TOYS} | {
    "deep rnnsearch": ("rnnsearch", SMALL | {"cell": "lstm"}),
    "even kernel": ("convs2s", {"kernel": 4, "max_positions": 5}),
    "kernel of one": ("convs2s", {"kernel": 1}),
    **{name: ("transformer-tiny", changes) for name, changes in TRANSFORMERS.items()},
}


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    torch.manual_seed(0)
    preset, changes = ARCHITECTURES[request.param]
    family = FAMILIES[PRESETS[preset]]
    config = family.Config.parse({**family.presets[preset], **TOYS[preset], **changes})
    model = family(config, VOCABULARY).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.fixture(params=["reference", "tuned"])
def operations(request):
    chosen = CpuOperations("fp32") if request.param == "tuned" else Operations(torch.float32)
    with torch.no_grad(), ops.using(chosen):
        yield


def uncached(model, source, previous):
    """The log-probabilities of what follows `previous`, from a training pass over one row."""
    return model.predict(Packed.of([source]), Packed.of([previous])).log_probs()[-1]


def test_a_rows_predictions_do_not_depend_on_its_batch_or_its_future(model, operations):
    outputs = [[START, 6], [START, 7, 7, 8, 9], [START]]
    expected = [
        uncached(model, source, output[: end + 1])
        for source, output in zip(SOURCES, outputs, strict=True)
        for end in range(len(output))
    ]
    found = model.predict(Packed.of(SOURCES), Packed.of(outputs)).log_probs()
    torch.testing.assert_close(found, torch.stack(expected), rtol=0, atol=1e-4)


def test_cached_steps_follow_the_training_pass(model, operations):
    state, rows = model.start(), []  # Each row is (source, tokens so far).
    draw = torch.Generator().manual_seed(1)
    admissions = {0: [SOURCES[1:2], SOURCES], 3: [SOURCES[1:2]], 5: [SOURCES], 11: [SOURCES[:2]]}
    for step in range(13):
        for sources in admissions.get(step, []):
            state.admit(Packed.of(sources))
            rows += [(source, [START]) for source in sources]
        found = state.step(torch.tensor([tokens[-1] for _, tokens in rows])).log_probs()
        expected = model.predict(*map(Packed.of, zip(*rows, strict=True))).log_probs()
        lasts = torch.tensor([len(tokens) for _, tokens in rows]).cumsum(0) - 1
        torch.testing.assert_close(found, expected[lasts], rtol=0, atol=1e-3)
        # The batch empties before the last admission.
        kept = torch.randint(len(rows), (0 if step == 10 else 5,), generator=draw)
        state.select(kept)
        added = torch.randint(VOCABULARY, kept.shape, generator=draw).tolist()
        rows = [(rows[i][0], [*rows[i][1], token]) for i, token in zip(kept, added, strict=True)]


def test_a_model_is_nothing_but_its_config_and_its_weights(model):
    copy = type(model).with_weights(model.config, VOCABULARY, model.state_dict())
    assert torch.equal(*(uncached(each, SOURCES[2], [START, 4, 5]) for each in (model, copy)))


@pytest.fixture(scope="module", params=["transformer", "rnnsearch", "gnmt", "convs2s"])
def averaged(request, digits, tmp_path_factory):
    """A toy model of each kind that has learnt `digits`."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "transformer":
        return api.average(request.getfixturevalue("trained"), output=folder / "model")
    shape = TOYS[request.param] | {"encoder_layers": 1, "width": 32}
    settings = {"model": shape, "batch_tokens": 256}
    settings |= {"learning_rate": 0.03, "dropout": 0.0, "valid_metric": "loss"}
    run = api.train(
        digits, model=request.param, settings=settings, max_steps=100, output=folder / "run"
    )
    return api.average(run, output=folder / "model")


def test_it_learns_to_spell_digits(averaged):
    [report] = api.score(api.decode(averaged, split="test"), metrics=["ser"])
    assert report["ser"] <= 10


def plain_beam_search(model, tokenizer, source, beam):
    """It ends once `beam` hypotheses have, and no other has a better mean log-probability."""
    alive, ended = [(0.0, [tokenizer.bos_id])], []
    for length in range(1, 100):
        banned = tokenizer.never_output + [tokenizer.eos_id] * (length == 1)
        extended = [
            (score + log_prob, [*tokens, token])
            for score, tokens in alive
            for token, log_prob in enumerate(uncached(model, source, tokens).tolist())
            if token not in banned
        ]
        extended.sort(reverse=True)
        ended += [(s / length, t[1:-1]) for s, t in extended[:beam] if t[-1] == tokenizer.eos_id]
        alive = [each for each in extended if each[1][-1] != tokenizer.eos_id][:beam]
        if len(ended) >= beam and alive[0][0] / length <= max(ended)[0]:
            break
    return max(ended)[1]


@pytest.mark.parametrize("beam", [1, 4])
def test_the_cached_search_finds_what_a_plain_one_does(averaged, beam):
    # The last few are unlike the training data, so that the model is unsure of them.
    texts = ["3 1 4.", "7.", "2 7 1 8 2 8.", "5 5 5", "1. 2. 3.", "4 two 4.", "six 0", "9 9 one"]
    loaded = api.load(averaged, precision="fp32")
    model, tokenizer = loaded.task.network, loaded.task.tokenizer
    with torch.no_grad():
        expected = [
            plain_beam_search(model, tokenizer, source, beam)
            for source in tokenizer.encode_source(texts)
        ]
    assert loaded.decode(texts, beam=beam) == tokenizer.decode(expected)
