"""Classifying text on a CPU: s2s, ONNX Runtime and transformers in turn, from text to label.

    python benchmarks/classify_speed.py MODEL dev.tsv [--latency 100 | --long 24]

MODEL is a Hugging Face classifier's name. The table has a header, texts, and label ids. The peers
sort by length, and their fastest settings are found first, by trying them. s2s gets no setting but
the precision.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from train_speed import has_bf16

from s2s.stages.convert import resolve
from s2s.store.cache import cache_folder
from s2s.store.lines import read_lines

CORES = torch.get_num_threads()
RATE = "texts_per_second"


def quantized_graphs(name, config):
    """As ONNX Runtime's guide has it: its optimiser for transformers, then dynamic int8."""
    folder = cache_folder() / "peers" / name.replace("/", "--")
    ways = {"tensor": {}, "channel": {"per_channel": True, "reduce_range": True}}
    graphs = {way: folder / f"{way}.onnx" for way in ways}
    if all(graph.exists() for graph in graphs.values()):
        return graphs
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    folder.mkdir(parents=True, exist_ok=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, attn_implementation="eager", return_dict=False
    )
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        ["a b c", "a"], padding=True, return_tensors="pt"
    )
    names, plain = ["input_ids", "attention_mask"], str(folder / "plain.onnx")
    # The optimiser recognises attention only in the graphs of torch's older exporter.
    torch.onnx.export(
        model, tuple(inputs[key] for key in names), plain, input_names=names, dynamo=False,
        dynamic_axes={key: {0: "batch", 1: "length"} for key in names}, opset_version=17,
    )  # fmt: skip
    fused = optimize_model(plain, "bert", config.num_attention_heads, config.hidden_size)
    print("fused:", {k: n for k, n in fused.get_fused_operator_statistics().items() if n})
    fused.save_model_to_file(plain)
    for way, options in ways.items():
        quantize_dynamic(
            plain, graphs[way], op_types_to_quantize=["MatMul", "Attention"],
            extra_options={"DefaultTensorType": 1}, **options,
        )  # fmt: skip
    return graphs


class Benchmark:
    def __init__(self, options):
        self.options, self.singly = options, bool(options.latency)
        self.config = transformers.AutoConfig.from_pretrained(options.model)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        rows = [line.split("\t") for line in list(read_lines(options.table))[1:]]
        self.rows = [(text, self.config.id2label[int(label)]) for text, label in rows]
        if options.long:
            self.rows = self.joined()[: options.long]
        self.rows = self.sample(options.latency)

    def joined(self):
        """Texts of nearly 512 tokens, which have no right label."""
        texts, room = [], 0
        for text, _ in self.rows:
            if (size := len(self.tokenizer.tokenize(text))) > room:
                texts, room = [*texts, ""], 510
            texts[-1], room = f"{texts[-1]} {text}", room - size
        return [(text, None) for text in texts]

    def sample(self, count):
        count = min(count or len(self.rows), len(self.rows))
        return [self.rows[n * len(self.rows) // count] for n in range(count)]

    def run(self, settings, share=1):
        """The results for each of `settings`, on an evenly spaced share of the rows."""
        texts, labels = zip(*self.sample(max(int(len(self.rows) * share), CORES)), strict=True)
        job = {"model": self.options.model, "texts": texts, "labels": labels}
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("classify_once.py")],
            input=json.dumps(job | {"singly": self.singly, "settings": settings}),
            capture_output=True, text=True,
        )  # fmt: skip
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    def fastest(self, peer, sizes, share):
        layouts = [(1, CORES, size) for size in sizes[1:]] + [(CORES, 1, size) for size in sizes]
        if self.singly or self.options.long:
            layouts = [(1, CORES, 1024), (1 if self.singly else CORES, 1, 512)]
        choices = [
            peer | {"workers": workers, "threads": threads, "batch_tokens": size}
            for workers, threads, size in layouts
        ]
        rates = [result[RATE] for result in self.run(choices, share)]
        trials = ", ".join(f"{a}: {b:.1f}" for a, b in zip(layouts, rates, strict=True))
        print(f"{peer['side']}, by (workers, threads, tokens): {trials}", flush=True)
        return choices[rates.index(max(rates))]

    def systems(self):
        """Each with the share of the rows that it takes. The first is the peer to beat."""
        graphs = quantized_graphs(self.options.model, self.config)
        onnx = self.fastest({"side": "onnx", "graph": str(graphs["tensor"])}, (128, 256, 768), 0.3)
        systems = {
            f"ONNX Runtime int8, a scale a {way}": (onnx | {"graph": str(graph)}, 1)
            for way, graph in graphs.items()
        }
        plain = self.fastest({"side": "transformers", "precision": "fp32"}, (256, 1024), 0.15)
        half = plain | {"precision": "bf16"}
        systems["transformers fp32"] = plain, 1
        if has_bf16():
            systems["transformers bf16"] = self.fastest(half, (256, 1024, 4096), 0.3), 1
        else:
            systems["transformers bf16, emulated, on a sample"] = half, 0.05
        ours = {"side": "s2s", "folder": str(resolve(f"hf:{self.options.model}"))}
        return systems | {f"s2s {p}": (ours | {"precision": p}, 1) for p in ("auto", "int8")}

    def compare(self):
        """The slower systems run in the first round only."""
        systems = self.systems()
        results = {name: [] for name in systems}
        for number in range(self.options.rounds):
            for name, (settings, share) in systems.items():
                if number == 0 or "int8" in name or name == "transformers bf16":
                    results[name] += self.run([settings], share)
        rates = {name: [result[RATE] for result in each] for name, each in results.items()}
        peer = max((rates[name] for name in rates if "s2s" not in name), key=statistics.median)
        exact = results["transformers fp32"][0]["labels"]
        print("texts a second: median (each round), and median ratio to the fastest peer")
        for name, each in rates.items():
            ratio = statistics.median(a / b for a, b in zip(each, peer, strict=False))
            listed, first = ", ".join(f"{rate:.1f}" for rate in each), results[name][0]
            text = f"{name:42}{statistics.median(each):7.1f} ({listed})  {ratio:.2f}x"
            if self.singly:
                median = statistics.median(result["milliseconds"] for result in results[name])
                text += f", {median:.1f} ms for the median text"
            elif systems[name][1] == 1:
                changed = sum(a != b for a, b in zip(first["labels"], exact, strict=True))
                text += f", {changed} labels unlike fp32's"
                text += "" if self.options.long else f", accuracy {first['accuracy']:.2f}"
            print(text, flush=True)
        if not self.singly:
            self.report_ceiling(statistics.median(rates["s2s int8"]), statistics.median(peer))

    def report_ceiling(self, ours, peer):
        """If nothing took time but the layers' products, at the best rate of large ones."""
        config, [rates] = self.config, self.run([{"side": "ceiling"}])
        lengths = [len(ids) for ids in self.tokenizer([text for text, _ in self.rows]).input_ids]
        width, tokens = config.hidden_size, statistics.mean(lengths)
        layer = 4 * width**2 + 2 * width * getattr(config, "intermediate_size", 4 * width)
        every = config.num_hidden_layers * tokens * layer
        # Of the other tokens, the last layer needs only the keys and values.
        needed = every - (tokens - 1) * (layer - 2 * width**2)
        print(f"{tokens:.1f} tokens a text; large int8 products, G operations a second: {rates}")
        for name, count in {"every product": every, "those that are needed": needed}.items():
            most = max(rates.values()) * 1e9 / (2 * count)
            print(f"ceiling for {name}: {most:.1f} texts a second", end="")
            print(f", {most / peer:.2f}x the peer; s2s int8 is at {ours / most:.0%} of it")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("table")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency", type=int, metavar="N", help="time N texts one by one instead")
    parser.add_argument("--long", type=int, metavar="N", help="join rows into N of 512 tokens")
    Benchmark(parser.parse_args()).compare()


if __name__ == "__main__":
    main()
