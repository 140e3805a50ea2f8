"""Classifiers of text and a tagger behind one server."""

import json

import numpy as np
import pytest
import serving
from labelled import learn, pairs, reviews, sentences
from tritonclient.grpc import InferRequestedOutput


def test_probabilities_and_entities_are_served(tmp_path):
    corpora = {"moods": reviews, "pairs": pairs, "names": sentences}
    runs = [f"{name}={learn(make(tmp_path / name), steps=100)}" for name, make in corpora.items()]
    with serving.served(*runs, "--instances=1", "--front-ends=1") as server:

        def ask(name, body):
            return server.http(f"/v1/models/{name}/decode", body)[1]

        record = ask("moods", {"input": "the film\nwas great"})
        assert record["output"] == record["probabilities"][0]["label"] == "1"
        assert sum(it["probability"] for it in record["probabilities"]) == pytest.approx(1)
        assert len(ask("moods", {"input": "good", "n_best": 2})["probabilities"]) == 2
        assert ask("moods", b"good\n\nbad\n")["output"] == "1\n\n0"
        assert ask("pairs", {"input": "a bad film\tit was good"})["output"] == "1"
        assert "one tab" in ask("pairs", {"input": "good"})["error"]["message"]
        [entity] = ask("names", {"input": "we saw it\nin New York"})["entities"]
        assert (entity["label"], entity["start"], entity["end"]) == ("LOC", 13, 21)
        assert ask("names", {"input": "we saw Ann", "split_words": True})["output"] == "O O B-PER"
        given = [serving.tensor("TEXT", np.array([["in Paris"], [""]], object))]
        with server.client() as client:
            result = client.infer("names", given, outputs=[InferRequestedOutput("JSON")])
        found = [json.loads(it)["entities"] for [it] in result.as_numpy("JSON")]
        assert [[it["text"] for it in own] for own in found] == [["Paris"], []]
