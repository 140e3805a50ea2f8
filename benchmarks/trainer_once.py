"""The peer of finetune_speed.py: transformers' Trainer on a dataset of single texts."""

import argparse
import json
import random
import tempfile
import time
from contextlib import redirect_stdout
from sys import stderr

import transformers

from s2s.bench.train import WARMUP_STEPS
from s2s.ops import Hardware
from s2s.stages.inspect import rows


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.times = []

    def on_step_end(self, *_, **__):
        self.times.append(time.perf_counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warm-up", type=int, default=WARMUP_STEPS)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--order", choices=["sorted", "random"], required=True)
    options = parser.parse_args()
    Hardware.choose("cpu")  # For its tuning of malloc.

    table, size = list(rows(options.dataset, "train")), options.batch_size
    labels = sorted({row["label"] for row in table})
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer([row["text"] for row in table]).input_ids
    examples = [
        {"input_ids": each, "label": labels.index(row["label"])}
        for each, row in zip(ids, table, strict=True)
    ]
    random.Random(0).shuffle(examples)
    if options.order == "sorted":  # Better than `group_by_length`: there is no padding at all.
        examples.sort(key=lambda example: len(example["input_ids"]))
    # Evenly spaced, so that a few batches have the lengths of the whole dataset.
    starts = [int((n + 0.5) / options.steps * (len(table) - size)) for n in range(options.steps)]
    starts = [starts[len(starts) // 2]] * options.warm_up + starts

    config = transformers.AutoConfig.from_pretrained(options.model, num_labels=len(labels))
    config.update({"attention_dropout": 0.0, "attention_probs_dropout_prob": 0.0})  # As in s2s.
    kind, clock = transformers.AutoModelForSequenceClassification, Clock()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(stderr):
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=size, num_train_epochs=1, weight_decay=0.01,
            train_sampling_strategy="sequential", optim="adamw_torch_fused", use_cpu=True,
            bf16=options.precision == "bf16", save_strategy="no", disable_tqdm=True,
        )  # fmt: skip
        transformers.Trainer(
            kind.from_pretrained(options.model, config=config),
            arguments,
            transformers.DataCollatorWithPadding(tokenizer),
            [example for start in starts for example in examples[start : start + size]],
            callbacks=[clock],
        ).train()
    seconds = clock.times[-1] - clock.times[options.warm_up - 1]
    # A classifier has one target token for each text.
    print(json.dumps({"tokens_per_second": options.steps * size / seconds}))


if __name__ == "__main__":
    main()
