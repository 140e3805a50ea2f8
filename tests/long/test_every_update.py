"""Every precision, ZeRO stage and optimizer that is allowed, against a plain float32 loop."""

from collections import defaultdict

import pytest
from exactness import assert_exact, case

ELEMENTWISE = ["sgd", "adam", "adamw", "adagrad", "rmsprop"]


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_update_is_the_plain_loops(digits, ranks):
    cases = []
    for precision in ["fp32", "bf16", "fp16", "int16", "int8"]:
        cases += [case(digits, name, precision, zero) for name in ELEMENTWISE for zero in range(4)]
        cases += [case(digits, name, precision) for name in ["muon", "novograd"]]
        cases += [case(digits, name, precision, larc=0.001) for name in ["sgd", "adamw"]]
    worst = defaultdict(float)
    for arguments, error in zip(cases, assert_exact(cases, ranks).values(), strict=True):
        key = arguments["settings"]["precision"], arguments["settings"]["optimizer"]
        worst[key] = max(worst[key], error)
    print(
        ranks, "ranks:", ", ".join(f"{' '.join(key)} {error:.1e}" for key, error in worst.items())
    )
