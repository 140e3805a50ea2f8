"""Toy corpora with labels and tags, which a tiny network learns in seconds."""

import json
import random

import s2s as api

FILLER = ["the", "film", "was", "a", "and", "plot", "we", "saw", "it", "in"]
MOODS = {"1": ["good", "great"], "0": ["bad", "awful"], "so so": ["fair", "passable"]}
NAMES = {"PER": ["Ann", "Bob Lee", "Carl van Dyke"], "LOC": ["Paris", "New York"]}
CHINESE = {"PER": ["张 三", "王 小 明"], "LOC": ["北 京", "沪"]}
SMALL = {"model.width": 16, "dropout": 0.0, "learning_rate": 0.02, "warmup_steps": 5}
HASHED = {"model.bigrams": 101, "model.spellings": 499}
SHAPES = {
    "bilstm": SMALL | HASHED | {"model.hidden": 16},
    "cnn": SMALL | HASHED | {"model.filters": 8},
    "transformer-tiny": SMALL | {"model.heads": 2, "model.feed_forward": 32},
}


def review(label, draw):
    words = draw.choices(FILLER, k=draw.randint(1, 6))
    words.insert(draw.randint(0, len(words)), draw.choice(MOODS[label]))
    return " ".join(words)


def tokenized(folder, task, suffix, write, like=None):
    folder.mkdir(exist_ok=True)
    draw, files = random.Random(0), {}
    for split, count in [("train", 400), ("valid", 30), ("test", 30)]:
        files[split] = folder / f"{split}.{suffix}"
        files[split].write_text("".join(write(draw) for _ in range(count)), encoding="utf-8")
    raw = api.prepare(task, **files, output=folder / "raw")
    return api.tokenize(raw, like=like, output=folder / "data")


def reviews(folder, labels=tuple(MOODS), like=None):
    def write(draw):
        label = draw.choice(labels)
        return json.dumps({"text": review(label, draw), "label": label}) + "\n"

    return tokenized(folder, "classify", "jsonl", write, like)


def pairs(folder):
    """The label is the mood of the second text, so their order matters."""

    def write(draw):
        other, label = draw.choices(["0", "1"], k=2)
        row = {"premise": review(other, draw), "hypothesis": review(label, draw), "label": label}
        return json.dumps(row) + "\n"

    return tokenized(folder, "classify", "jsonl", write)


def sentences(folder, names=NAMES, filler=FILLER, like=None):
    def write(draw):
        lines = []
        for _ in range(draw.randint(1, 3)):
            lines += [f"{word} O\n" for word in draw.choices(filler, k=draw.randint(1, 3))]
            words = draw.choice(names[kind := draw.choice(list(names))]).split()
            lines += [f"{word} {'BI'[n > 0]}-{kind}\n" for n, word in enumerate(words)]
        return "".join(lines) + "\n"

    return tokenized(folder, "tag", "conll", write, like)


def learn(dataset, model="bilstm", steps=60, **options):
    settings = SHAPES.get(model, {"learning_rate": 0.01, "dropout": 0.0}) | options.pop("set", {})
    options.setdefault("output", dataset.path.parent / "run")
    return api.train(dataset, model=model, settings=settings, max_steps=steps, **options)


def scored(run, metric):
    [result] = api.score(api.decode(run, split="test"))
    return result.scores[metric].score
