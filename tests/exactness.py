"""Three updates by s2s against three by a plain float32 PyTorch loop, on the same global batches.

As a program under a launcher, it trains each case of a JSON file.
"""

import itertools
import json
import socket
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

import s2s as api
from s2s.store.artifact import Artifact
from s2s.store.model import checkpoints
from s2s.store.shards import read_table
from s2s.tasks import task_named
from s2s.training.batches import Position, updates
from s2s.training.candidates import with_candidates
from s2s.training.config import TrainConfig
from s2s.training.streams import stream_updates

STEPS = 3
# The clipping norm is below every step's gradient, and the passes are uneven.
COMMON = {
    "schedule": "fixed", "warmup_steps": 0, "dropout": 0.0, "clip_norm": 0.25, "batch_tokens": 120,
    "micro_batch_tokens": 45, "weight_decay": 0.02, "valid_rows": 1, "valid_metric": "loss",
    "deepspeed.zero_optimization.stage3_param_persistence_threshold": 0,
}  # fmt: skip
# For rules that are linear in the gradient, and for those that magnify its smallest elements.
TOLERANCE = {
    "fp32": (1e-4, 2e-3),
    "fp16": (1e-2, 0.1),
    "tf32": (1e-2, 0.1),
    "int16": (1e-2, 0.1),
    "bf16": (5e-2, 0.2),
    "int8": (0.1, 0.4),
}
SHAPES = {
    "transformer-tiny": {"decoder_layers": 1, "width": 32, "heads": 2, "feed_forward": 48},
    "rnnsearch": {"width": 32, "attention_width": 16, "decoder_layers": 2},
    "convs2s": {"encoder_layers": 1, "decoder_layers": 2, "width": 32},
    "lstm": {"layers": 2, "width": 16, "hidden": 24},
}


def case(
    data, optimizer="sgd", precision="fp32", zero=0, model="transformer-tiny", device="cpu", **more
):
    """The arguments of `train`."""
    settings = COMMON | {"optimizer": optimizer, "precision": precision} | more
    if zero < 3:
        del settings["deepspeed.zero_optimization.stage3_param_persistence_threshold"]
    settings |= {f"model.{name}": value for name, value in SHAPES[model].items()}
    name = "-".join(map(str, [model, optimizer, precision, zero, *more]))
    return {
        "dataset": str(data.path), "model": model, "settings": settings, "zero": zero,
        "max_steps": STEPS, "device": device, "output": name,
    }  # fmt: skip


class NovoGrad(torch.optim.Optimizer):
    def __init__(self, groups, betas):
        super().__init__(groups, {})
        self.betas = betas

    def step(self):
        (b1, b2), pairs = self.betas, ((g, p) for g in self.param_groups for p in g["params"])
        for group, p in pairs:
            state, square = self.state[p], p.grad.norm() ** 2
            state["v"] = b2 * state.get("v", square) + (1 - b2) * square
            u = p.grad / (state["v"] + 1e-18).sqrt() + group["weight_decay"] * p.data
            state["m"] = b1 * state.get("m", 0) + u
            p.data -= group["lr"] * state["m"]


class Muon(NovoGrad):
    """The polynomials act on singular values, so here they are applied to an SVD's."""

    def step(self):
        from s2s.training.muon import NEWTON_SCHULZ

        (group,), (momentum, stacked) = self.param_groups, self.betas
        for p in group["params"]:
            mean = momentum * self.state[p].get("m", 0) + (1 - momentum) * p.grad
            self.state[p]["m"], ahead = mean, momentum * mean + (1 - momentum) * p.grad
            ahead = ahead.unflatten(0, (stacked.get(p, 1), -1))
            u, s, v = torch.linalg.svd(ahead.double(), full_matrices=False)
            s = s / s.norm(4, dim=1, keepdim=True)
            for a, b, c in NEWTON_SCHULZ:
                s = a * s + b * s**3 + c * s**5
            direction = (u * s[:, None] @ v).flatten(0, 1).float()
            p.data *= 1 - group["lr"] * group["weight_decay"]
            p.data -= group["lr"] * 0.2 * max(ahead.shape[1:]) ** 0.5 * direction


def plain_optimizers(network, config):
    named, rate, decay = dict(network.named_parameters()), config.learning_rate, config.weight_decay
    named = {name: p for name, p in named.items() if p.requires_grad}
    tables = [p for name, p in named.items() if name.endswith(("embedding.weight", "ions.weight"))]
    hidden = [p for p in named.values() if p.ndim == 2 and not any(p is t for t in tables)]
    table_decay = 0.0 if config.embedding_penalty else decay
    groups = [
        {"params": hidden, "lr": rate, "weight_decay": decay},
        {"params": tables, "lr": rate * config.embedding_rate, "weight_decay": table_decay},
        {"params": [p for p in named.values() if p.ndim == 1], "lr": rate, "weight_decay": 0.0},
    ]
    betas, optim = (config.beta1, config.beta2), torch.optim
    return {
        "sgd": lambda: [optim.SGD(groups, momentum=config.momentum)],
        "adam": lambda: [optim.Adam(groups, betas=betas, eps=1e-9)],
        "adamw": lambda: [optim.AdamW(groups, betas=betas, eps=1e-9)],
        "adagrad": lambda: [optim.Adagrad(groups, eps=1e-9)],
        "rmsprop": lambda: [
            optim.RMSprop(groups, alpha=config.beta2, eps=1e-9, momentum=config.momentum)
        ],
        "novograd": lambda: [NovoGrad(groups, betas)],
        "muon": lambda: [
            Muon(groups[:1], (config.momentum, network.stacked_weights())),
            optim.AdamW(groups[1:], betas=betas, eps=1e-9),
        ],
    }[config.optimizer]()


def plain_loop(data, model, config):
    """The first weights and the last, with each whole batch in one pass."""
    torch.manual_seed(config.seed)
    task = task_named(data.manifest.task).create(data, model, SHAPES[model])
    network, table = task.network, read_table(data, "train", task.columns)
    first = {name: p.detach().clone() for name, p in network.named_parameters()}
    for name, p in network.named_parameters():
        p.requires_grad_(not any(name.startswith(each.rstrip("*")) for each in config.freeze))
    optimizers, state = plain_optimizers(network, config), None
    plan = (stream_updates if config.window else updates)(task, lambda _: table, config, Position())
    if config.softmax_samples:
        plan = with_candidates(plan, table, network.vocab_size, config)
    for update in itertools.islice(plan, STEPS):
        network.candidates = update.candidates
        if config.window:
            kept = torch.tensor(update.rows["continues"].to_pylist())[:, None]
            state = network.first_state(len(kept)) if state is None else state * kept
            loss, _, state = task.loss_onwards(update.rows, state, config.label_smoothing, 0.0)
        else:
            loss = task.loss(update.rows, config.label_smoothing, 0.0)[0]
        network.zero_grad()
        (loss / update.tokens).backward()
        assert (
            torch.nn.utils.clip_grad_norm_(network.parameters(), config.clip_norm)
            > config.clip_norm
        )
        if config.embedding_penalty:
            network.embedding.weight.grad += (
                config.embedding_penalty * network.embedding.weight.data
            )
        for group in (g for each in optimizers for g in each.param_groups if config.larc):
            for p in (p for p in group["params"] if p.any()):
                p.grad *= min(1, config.larc * p.data.norm() / (group["lr"] * p.grad.norm()))
        for optimizer in optimizers:
            optimizer.step()
    return first, {name: p.detach() for name, p in network.named_parameters()}


def error_of(arguments):
    """Of a finished case's change in its matrices, relative to the plain loop's change.

    Vectors count only under SGD: some have no true gradient, and Adam turns rounding into steps.
    """
    run = Artifact.open(arguments["output"], "run")
    assert not run.manifest.details["skipped_steps"]
    config = TrainConfig.parse({k: v for k, v in run.manifest.options.items() if "." not in k})
    data = Artifact.open(arguments["dataset"], "dataset")
    first, wanted = plain_loop(data, arguments["model"], config)
    found = load_file(checkpoints(run.path)[-1].path / "model.safetensors")
    names = [name for name, p in first.items() if p.ndim == 2 or config.optimizer == "sgd"]
    first, wanted, found = (
        torch.cat([w[n].flatten() for n in names]) for w in (first, wanted, found)
    )
    return ((found - wanted).norm() / (wanted - first).norm()).item()


def assert_exact(cases, ranks=1):
    """Train the cases, and return each one's error."""
    if ranks == 1:
        for arguments in cases:
            api.train(**arguments)
    else:
        Path("cases.json").write_text(json.dumps(cases))
        launch = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, *on_loopback()]
        subprocess.run([sys.executable, *map(str, launch), __file__, "cases.json"], check=True)
    errors = {arguments["output"]: error_of(arguments) for arguments in cases}
    wrong = {
        name: error
        for (name, error), arguments in zip(errors.items(), cases, strict=True)
        if not error
        < TOLERANCE[arguments["settings"]["precision"]][
            arguments["settings"]["optimizer"] not in ("sgd", "novograd")
        ]
    }
    assert not wrong, wrong
    return errors


def on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]]


if __name__ == "__main__":
    for arguments in json.loads(Path(sys.argv[1]).read_text()):
        api.train(**arguments)
