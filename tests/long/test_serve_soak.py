"""Good streams among every kind of bad one, for $S2S_SOAK_SECONDS, or ten minutes."""

import io
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import pytest
import serving
import soundfile
import tones
from serving import FAULTS, Stream, requests, text_of

import s2s

SECONDS = float(os.environ.get("S2S_SOAK_SECONDS", 600))
PAUSE = 0.3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, shape = tmp_path_factory.mktemp("tones"), {"streaming": True, "normalize": "running"}
    return tones.train(tones.dataset(folder), folder / "run", 130, **shape).path


class Visitors:
    """Each method is one visit, and checks what it gets."""

    def __init__(self, server, model):
        self.server = server
        self.clips = [tones.say(tones.sentence(3 + n % 9, n), seed=n) for n in range(30)]
        pairs = [(clip, tones.RATE) for clip in self.clips]
        self.texts = s2s.load(model, precision="fp32").decode(pairs, beam=8)
        self.lasting = Stream(server)

    def good(self, draw):
        """On one stream that stays open throughout, with malformed sequences between them."""
        numbers = {next(serving.ids): draw.randrange(30) for _ in range(4)}
        final, bad = ("TEXT", "CTM", "RAW_LATTICE"), [*requests(draw.choice(self.clips))]
        own = [
            requests(self.clips[number], draw.randint(2000, 8160), final, sequence=sequence)
            for sequence, number in numbers.items()
        ]
        bad[-1] = serving.spoil(bad[-1], draw.choice([*FAULTS]))
        self.lasting.send(*(it for turn in zip_longest(*own, bad) for it in turn if it))
        while numbers:
            if not isinstance(found := self.lasting.answer(), str):
                sequence = int(found.get_response().id.split()[1])
                assert text_of(found) == self.texts[numbers.pop(sequence)]

    def cancelled(self, draw):
        with Stream(self.server) as stream:
            for _ in range(3):
                stream.send(*[*requests(draw.choice(self.clips), partial=["TEXT"])][:-1])
            stream.answer()

    def silent(self, draw):
        with self.server.client() as client:
            client.infer(self.server.model, **next(requests(draw.choice(self.clips))))

    def unstarted(self, draw):
        with Stream(self.server) as stream:
            assert "not open" in stream.send([*requests(draw.choice(self.clips))][1]).answer()

    def reused(self, draw):
        number, sequence = draw.randrange(30), next(serving.ids)
        first, *rest = requests(self.clips[number], partial=["TEXT"], sequence=sequence)
        with Stream(self.server) as owner, Stream(self.server) as rival:
            owner.send(first).answer()
            rival.send(*(own := [*requests(draw.choice(self.clips), sequence=sequence)]))
            assert all("already open" in rival.answer() for _ in own)
            owner.send(*rest)
            assert [text_of(owner.answer()) for _ in rest][-1] == self.texts[number]

    def uploaded(self, draw):
        number, file = draw.randrange(30), io.BytesIO()
        soundfile.write(file, self.clips[number], tones.RATE, "FLOAT", format="WAV")
        assert self.server.http("/v1/decode", file.getvalue())[1]["output"] == self.texts[number]
        assert self.server.http("/v1/decode", file.getvalue()[:30])[0] == 400


def test_a_soak_leaves_nothing_behind(model):
    options = ["--instances=2", "--front-ends=2", "--precision=fp32", "--beam=8"]
    with serving.served(model, *options, "--max-channels=96") as server:
        visitors, visits, end = Visitors(server, model), Counter(), time.monotonic() + SECONDS

        def visit(kind):
            draw = random.Random(kind)
            while time.monotonic() < end:
                getattr(visitors, kind)(draw)
                visits[kind] += 1
                time.sleep(draw.uniform(0, 2 * PAUSE))

        with visitors.lasting, ThreadPoolExecutor(6) as threads:
            kinds = ["good", "cancelled", "silent", "unstarted", "reused", "uploaded"]
            running, memory = threads.map(visit, kinds), []
            for _ in range(5):
                time.sleep(SECONDS / 5)
                memory.append(server.metric("process_resident_bytes").total() / 2**20)
            list(running)
            server.wait_for_channels(0)
        dropped = server.metric("dropped_sequences_total").total()
        print(f"{dict(visits)}; {dropped:.0f} dropped; MB: {[round(it, 1) for it in memory]}")
        assert min(visits.values()) > SECONDS / 10
        assert not server.metric("refusals_total", status="INTERNAL").total()
        assert memory[-1] < 1.02 * memory[0]
