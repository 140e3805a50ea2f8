"""Updates against a plain loop, over a sample of the cases. `long/` has them all."""

import exactness
import pytest
from exactness import assert_exact, case

import s2s as api


@pytest.mark.parametrize(
    "optimizer", ["sgd", "adam", "adamw", "adagrad", "rmsprop", "novograd", "muon"]
)
def test_each_optimizer_takes_the_plain_loops_steps(digits, optimizer):
    assert_exact([case(digits, optimizer)])


@pytest.mark.parametrize(
    "options",
    [
        {"larc": 0.001},
        {"freeze": "encoder.*,embedding.weight"},
        {"recompute": True, "precision": "int16"},
        {"precision": "bf16"},
        {"precision": "fp16", "loss_scale": 256},
        {"precision": "fp16", "zero": 1},
    ],
    ids=str,
)
def test_options_leave_the_update_exact(digits, options):
    assert_exact([case(digits, **options)])


def test_two_processes_take_the_same_steps_at_every_stage(digits, counting):
    cases = [case(digits, zero=zero) for zero in range(4)]
    cases += [
        case(digits, "muon"),
        case(digits, "muon", larc=0.001),
        case(digits, "adamw", "fp16", zero=2),
        case(digits, zero=3, recompute=True, freeze="encoder.norm.*"),
        case(digits, zero=3, model="rnnsearch"),
        case(digits, zero=3, model="convs2s"),
        case(digits, "novograd", **{"deepspeed.prescale_gradients": True}),
        case(
            digits,
            "adamw",
            zero=2,
            **{"deepspeed.zero_optimization.offload_optimizer.device": "cpu"},
        ),
        case(digits, zero=2, batch_tokens=1),  # One process has no row.
        case(counting, model="lstm", window=8),
        case(counting, model="lstm", zero=3, window=8, softmax_samples=20),
    ]
    assert_exact(cases, ranks=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "muon", "zero": 1}, "muon needs whole tensors"),
        ({"optimizer": "novograd", "zero": 2}, "novograd needs whole tensors"),
        ({"larc": 0.001, "zero": 3}, "larc needs whole tensors"),
        ({"deepspeed.fp16.enabled": True}, "use --precision"),
        ({"deepspeed.gradient_clipping": 1}, "use --set clip_norm"),
        ({"deepspeed.zero_optimization": {"stage": 2}}, "use --zero"),
        ({"deepspeed.zero_optimization.zero_quantized_weights": "true"}, "would not be exact"),
        ({"deepspeed.zero_optimisation.overlap_comm": True}, "mean 'zero_optimization'"),
        ({"deepspeed.zero_optimization.bucket": 1, "zero": 1}, "DeepSpeed refuses its setting"),
        ({"deepspeed.zero_optimization.overlap_comm": True}, "nothing without --zero"),
        ({"deepspeed.communication_data_type": "fp16"}, "need the loss scale"),
        ({"beta1": 0.5}, "does nothing with optimizer=sgd"),
        ({"loss_scale": 8}, "does nothing without --precision fp16"),
        ({"freeze": "encodr.*"}, r"did you mean 'encoder\.\*'"),
        ({"freeze": "*"}, "nothing to train"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_what_cannot_be_computed_exactly_is_refused(digits, options, message):
    with pytest.raises(api.S2SError, match=message):
        api.train(**case(digits, **options))


def test_zero_defaults_to_adamw_and_says_so(digits, toy, caplog):
    caplog.set_level("INFO", "s2s")
    run = api.train(digits, settings=toy | {"valid_rows": 1}, zero=2, max_steps=1)
    assert run.manifest.options["optimizer"] == "adamw"
    assert "ZeRO stage 2, with adamw" in caplog.text


def test_the_comparison_would_see_a_gradient_of_the_wrong_scale(digits, monkeypatch):
    api.train(**(arguments := case(digits, clip_norm=0.25)))
    clip = exactness.torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(exactness.torch.nn.utils, "clip_grad_norm_", lambda p, n: clip(p, n * 1.1))
    assert exactness.error_of(arguments) > 0.05
