"""One side of classify_speed.py, in its own process: reads a job as JSON, and prints its results.

Each side is timed from text to label, with its model loaded and warm.
"""

import json
import statistics
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from s2s.ops import Hardware


def ours(job, settings):
    import s2s

    return s2s.load(settings["folder"], precision=settings["precision"], device="cpu").decode


def session(graph, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def onnx(job, settings):
    graph = session(settings["graph"], settings["threads"])
    return sorting(job, settings, lambda inputs: graph.run(None, inputs)[0])


def eager(job, settings):
    import transformers

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[settings["precision"]]
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(job["model"], dtype=dtype)

    @torch.inference_mode()
    def logits(inputs):
        torch.get_num_threads()  # torch sets up a new thread at first use, over any setting.
        torch.set_num_threads(settings["threads"])
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        return model(**tensors).logits.float().numpy()

    return sorting(job, settings, logits)


def sorting(job, settings, logits):
    """A classifier that pads texts of like length into batches, and shares those among workers."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    names = transformers.AutoConfig.from_pretrained(job["model"]).id2label
    share_out = ThreadPoolExecutor(settings["workers"]).map if settings["workers"] > 1 else map

    def classify(texts):
        ids, batches, labels = tokenizer(texts).input_ids, [], [None] * len(texts)
        for row in sorted(range(len(ids)), key=lambda row: -len(ids[row])):
            if (
                batches
                and (len(batches[-1]) + 1) * len(ids[batches[-1][0]]) <= settings["batch_tokens"]
            ):
                batches[-1].append(row)
            else:
                batches.append([row])

        def label(rows):
            mask = np.arange(len(ids[rows[0]])) < np.array([[len(ids[row])] for row in rows])
            padded = np.full(mask.shape, tokenizer.pad_token_id)
            padded[mask] = np.concatenate([ids[row] for row in rows])
            found = logits({"input_ids": padded, "attention_mask": mask.astype(np.int64)})
            for row, best in zip(rows, found.argmax(1).tolist(), strict=True):
                labels[row] = names[best]

        list(share_out(label, batches))
        return labels

    return classify


@torch.no_grad()
def ceiling(size=2048):
    """The rate of a large int8 product on all the cores, in each library that has one."""
    from onnx import TensorProto, helper, numpy_helper

    operations, linear = Hardware.choose("cpu", "int8").operations(), torch.nn.Linear(size, size)
    x, weight = torch.randn(size, size), torch.randint(-63, 64, (size, size), dtype=torch.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "weight"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [size, size])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [size, size])],
        [numpy_helper.from_array(weight.numpy(), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    theirs = session(model.SerializeToString(), torch.get_num_threads())
    unsigned, onednn = weight.abs().byte(), torch.ops.onednn
    packed, scale, zero = (
        onednn.qlinear_prepack(weight, [size, size]),
        torch.ones(1),
        torch.zeros(1).long(),
    )
    products = {
        "s2s": lambda: operations.project(x, linear),
        "oneDNN": lambda: onednn.qlinear_pointwise(
            unsigned, 1.0, 0, packed, scale, zero, None, 1.0, 0, torch.float32, "none", [], ""
        ),
        "ONNX Runtime": lambda: theirs.run(None, {"x": unsigned.numpy()}),
    }
    return {
        name: round(2e-9 * size**3 / min(timeit.repeat(product, number=1, repeat=12)))
        for name, product in products.items()
    }


def measure(job, settings):
    if settings["side"] == "ceiling":
        return ceiling()
    classify = {"s2s": ours, "onnx": onnx, "transformers": eager}[settings["side"]](job, settings)
    texts, labels, seconds = job["texts"], [], []
    classify(texts[: 1 if job["singly"] else max(len(texts) // 8, 2)])
    for batch in [[text] for text in texts] if job["singly"] else [texts]:
        started = time.perf_counter()
        labels += classify(batch)
        seconds.append(time.perf_counter() - started)
    right = [a == b for a, b in zip(labels, job["labels"], strict=True)]
    return {
        "texts_per_second": len(texts) / sum(seconds),
        "milliseconds": 1000 * statistics.median(seconds),
        "accuracy": 100 * statistics.mean(right),
        "labels": labels,
    }


if __name__ == "__main__":
    Hardware.choose("cpu")  # Every side gets its tuning of malloc.
    job = json.load(sys.stdin)
    print(json.dumps([measure(job, settings) for settings in job["settings"]]))
