"""Audio through `decode`, `load`, `tune` and `bench`. In one file, the fixtures train once."""

import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import tones
import torch
from tones import RATE, say, sentence

import s2s as api
from s2s import S2SError
from s2s.bench.decode import bench_decode
from s2s.stages.decode import decode_lines
from s2s.stages.decode_outputs import Printout
from s2s.stages.records_audio import AudioRecords
from s2s.store.shards import read_table
from s2s.tasks.asr import passes, recognizer
from s2s.tasks.asr.pool import Cursor, Pool
from s2s.tasks.asr.transcript import Transcript

TEXT = "cat ant ant eel dog bee"


@pytest.fixture(scope="module")
def model(hearing):
    return api.load(hearing, precision="fp32")


@pytest.fixture(scope="module")
def live_model(streaming):
    return api.load(streaming, precision="fp32")


def decode(model, *files, **options):
    return api.decode(model, files, precision="fp32", **options)


def rows(hypotheses, split="test"):
    return read_table(hypotheses, split).to_pylist()


def arpa(path, unlikely, case=str.lower):
    """Unigrams, of which one is all but impossible."""
    lines = [f"{-40 if word == unlikely else -1}\t{case(word)}" for word in tones.WORDS]
    lines += ["-99\t<s>", "-1\t</s>", "-60\t<unk>"]
    body = "\n".join(lines)
    Path(path).write_text(f"\\data\\\nngram 1={len(lines)}\n\n\\1-grams:\n{body}\n\n\\end\\\n")
    return path


def test_one_clip_in_every_form_gives_one_text(model):
    clip = say(TEXT)
    soundfile.write("stereo.wav", np.stack([clip * 1.5, clip * 0.5], 1), RATE)
    for rate in (8000, 44_100):
        soundfile.write(f"{rate}.wav", say(TEXT, rate), rate)
    for subtype in ("PCM_U8", "PCM_24", "FLOAT"):
        soundfile.write(f"{subtype}.wav", clip, RATE, subtype)
    for name in ("a.flac", "a.mp3", "a.ogg"):
        soundfile.write(name, clip, RATE)
    with av.open("a.m4a", "w") as file:
        stream = file.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(clip[None], "fltp", "mono")
        frame.rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))
    sounds = [*Path().glob("*.*"), Path("a.m4a").read_bytes(), (say(TEXT, 22_050), 22_050)]
    sounds += [((clip * 32767).astype(np.int16), RATE), (torch.from_numpy(clip)[None], RATE)]
    assert model.decode(sounds) == [TEXT] * 14
    assert model.decode("a.flac") == model.decode((clip, RATE)) == TEXT


def test_arrays_are_mixed_and_limited_as_files_are(model):
    clip = say(TEXT)
    sounds = [(np.stack([clip, -clip], 1), RATE), (torch.from_numpy(clip).bfloat16(), RATE)]
    assert model.decode(sounds) == [TEXT] * 2
    assert model.search((np.zeros((2, 0)), RATE), channel="each").error == "holds no audio"
    with pytest.raises(S2SError, match="500000 is no sample rate"):
        model.decode((clip, 500_000))


def test_a_call_with_a_speaker_on_each_channel(model, hearing):
    left, right = say("ant bee"), say("dog eel")
    soundfile.write("call.wav", np.stack([left, right], 1), RATE)
    assert model.decode("call.wav", channel=1) == "dog eel"
    assert list(decode_lines(model, ["call.wav"], channel="each")) == ["ant bee", "dog eel"]
    ctm = [line.split() for line in decode_lines(model, ["call.wav"], to="ctm", channel="each")]
    assert [(it[1], it[4]) for it in ctm] == list(zip("1122", ["ant", "bee", "dog", "eel"]))  # noqa: B905
    assert "<v channel 1>dog eel" in decode_lines(model, ["call.wav"], to="vtt", channel="each")
    [row] = rows(decode(hearing, "call.wav", channel="each"))
    assert [channel["output"] for channel in row["channels"]] == ["ant bee", "dog eel"]
    with pytest.raises(S2SError, match=r"call\.wav: has no channel 2"):
        model.decode("call.wav", channel=2)


def test_the_command_keeps_a_row_for_every_file_and_pipe(hearing):
    whole = Path(tones.write("good.wav", TEXT)).read_bytes()
    Path("empty.wav").touch()
    Path("header.wav").write_bytes(whole[:44])
    Path("corrupt.wav").write_bytes(np.random.default_rng(0).bytes(5000))
    Path("words.txt").write_text("These are words.\n")
    soundfile.write("short.wav", np.zeros(640), RATE)
    bad = ["empty.wav", "header.wav", "corrupt.wav", "missing.wav", "words.txt"]
    files = f"good.wav {' '.join(bad)} short.wav <(cat good.wav) - < good.wav"
    command = f"{sys.executable} -m s2s decode {hearing} --precision fp32 --to jsonl {files}"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    records = list(map(json.loads, done.stdout.splitlines()))
    assert done.returncode == 2
    assert [record["file"] for record in records if "error" in record] == bad
    assert [records[place]["output"] for place in (0, 1, 7, 8)] == [TEXT, "", TEXT, TEXT]
    assert records[6]["duration"] == 0.04
    assert all(f"warning: {name}: " in done.stderr for name in bad)
    assert "words.txt: is text, and this model takes audio" in done.stderr


def test_files_to_an_artifact_with_a_subtitle_file_for_each(model, hearing):
    Path("other").mkdir()
    files = [tones.write("a b.wav", "ant"), tones.write("other/a b.wav", "bee cat"), "no.wav"]
    hypotheses = decode(hearing, *files, to="srt", output="out")
    assert [(row["id"], row["output"], row["error"]) for row in rows(hypotheses)] == [
        ("a b", "ant", ""), ("a b-2", "bee cat", ""), ("no", "", "no such file"),
    ]  # fmt: skip
    assert hypotheses.manifest.details["failed"] == 1
    printed = "".join(f"{line}\n" for line in decode_lines(model, files[1:2], to="srt"))
    assert Path("out/a b-2.srt").read_text() == printed
    assert printed.endswith("\nbee cat\n\n")
    assert next(decode_lines(model, files[:1], to="ctm")).startswith("a_b 1 0.")
    with pytest.raises(S2SError, match="with -o DIR, each gets a file"):
        next(decode_lines(model, files, to="vtt"))
    with pytest.raises(S2SError, match="-o names a folder"):
        decode(hearing, files[0], to="srt", output="a.srt")
    tones.write("a b.wav", "eel")
    assert rows(decode(hearing, *files, to="srt", output="out"))[0]["output"] == "eel"


def test_ids_name_no_file_outside_the_folder(model):
    Path("out").mkdir()
    records = AudioRecords(model.task.schema, model.decoder({"times": True}).options, False)
    with Printout(Path("out"), records, "vtt") as printout:
        for id_ in ("../a", "/a", "", "..", "A", "a", "\u96ea" * 200):
            printout.add(0, {"id": id_}, Transcript("", 0.0))
    assert len(list(Path("out").glob("[!.]*.vtt"))) == len(list(Path().rglob("*.vtt"))) == 7


def test_merged_shards_count_every_failure(hearing, caplog):
    files = tones.write("a.wav", "ant"), "no.wav"
    merged = api.merge(*(decode(hearing, *files, to="ctm", shard=f"{n}/2") for n in range(2)))
    assert merged.manifest.details["failed"] == 1
    assert "output.ctm stay in the shards" in caplog.text


def test_a_dataset_is_decoded_in_shards_scored_and_timed(model, hearing):
    whole = decode(hearing)
    assert api.score(whole)[0]["wer"] == 0
    assert "audio" not in rows(whole)[0]
    assert rows(whole)[0]["speaker"].startswith("test")
    merged = rows(api.merge(*(decode(hearing, shard=f"{n}/3") for n in range(3))))
    assert [(it["id"], it["output"]) for it in merged] == [
        (r["id"], r["text"]) for r in rows(whole)
    ]
    assert list(decode_lines(model, split="test")) == [row["text"] for row in merged]
    speed = bench_decode(hearing, passes=1, latency_lines=1, precision="fp32")
    assert speed.audio_seconds == pytest.approx(sum(row["duration"] for row in merged))
    assert speed.rtfx == pytest.approx(speed.audio_seconds * speed.lines_per_second / 8)
    assert speed.quality["wer"]["score"] == 0


@pytest.mark.parametrize("kind", ["model", "live_model"])
def test_any_batch_and_any_workers_give_the_same(kind, request, monkeypatch):
    model = request.getfixturevalue(kind)
    texts = [sentence(count, count) for count in (1, 100, 3, 2, 20, 5)]
    sounds = [(say(text), RATE) for text in texts]
    alone = [model.search(sound, beam=1) for sound in sounds]
    assert [found.text for found in alone] == texts
    monkeypatch.setattr(passes, "worker_count", lambda rows: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    together = model.search([b"", *sounds, b""], beam=1)
    assert [found.text for found in together] == ["", *texts, ""]
    assert [it.score for it in together[1:-1]] == pytest.approx(
        [it.score for it in alone], abs=1e-3
    )


def test_workers_read_only_a_little_ahead_and_end_with_their_reader(monkeypatch):
    monkeypatch.setattr(passes, "worker_count", lambda rows: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    items, threads = iter(range(1000)), threading.active_count()
    found = passes.in_parallel(lambda number: -number, items)
    assert [next(found) for _ in range(5)] == [0, -1, -2, -3, -4]
    found.close()
    assert next(items) < 12
    assert threading.active_count() <= threads


@pytest.mark.parametrize("window", [None, 1.5, 2.3, 30])
def test_long_audio_has_absolute_times_and_loses_no_word_at_a_join(model, window):
    text = sentence(150, 1)
    samples, starts = tones.timed(text)
    found = model.search((samples, RATE), times=True, window=window)
    assert found.text == text
    assert found.duration == len(samples) / RATE
    assert [word.start - 0.1 for word in found.words] == pytest.approx(starts, abs=0.3)


@pytest.mark.parametrize("kind", ["model", "live_model"])
def test_a_live_stream_gives_the_files_text_for_any_chunks(kind, request):
    model = request.getfixturevalue(kind)
    listener, sizes = model.listener(), (1, 321, 8160)
    texts = ["eel", sentence(30, 2), sentence(30, 3)]
    clips = [say(text, 8000) for text in texts]
    streams = [listener.open(8000) for _ in sizes]
    for turn in range(len(clips[0])):
        for stream, clip, size in zip(streams, clips, sizes, strict=True):
            if len(chunk := clip[turn * size : (turn + 1) * size]):
                stream.feed(chunk)
        listener.advance(streams)
    assert streams[2].partial().text.startswith(texts[2][:40])
    live, filed = [it.finish() for it in streams], model.search([(it, 8000) for it in clips])
    assert [found.text for found in live] == [found.text for found in filed] == texts
    assert [it.score for it in live] == pytest.approx([it.score for it in filed], abs=1e-2)
    assert listener.open(8000).finish().text == ""


@pytest.mark.parametrize("kind", ["model", "live_model"])
def test_a_live_stream_refuses_bad_samples_and_can_be_closed(kind, request):
    listener = request.getfixturevalue(kind).listener()
    listener.warm(2)
    good, closed = listener.open(RATE), listener.open(RATE)
    for bad in (np.nan, -np.inf, 1e30):
        with pytest.raises(S2SError, match="finite samples"):
            good.feed(np.array([0, bad]))
    for stream in (good, closed):
        stream.feed(say("ant bee"))
    listener.advance([closed, good])
    closed.close()
    listener.advance([closed, good])
    assert good.finish().text == "ant bee"
    with pytest.raises(S2SError, match="was closed"):
        closed.finish()


def test_a_network_that_streams_gives_what_it_gave_in_training(live_model):
    task, samples = live_model.task, torch.from_numpy(say(sentence(100, 4)))
    own = live_model.decoder({"beam": 1}).recognizer
    track = own.track(recognizer.Collector())
    with live_model.computing():
        whole = task.network.log_probs(task.network.encode(task.joined([task.features(samples)])))
        pool, cursor = Pool(task.network), Cursor()
        for piece in track.cut(samples, last=True):
            pool.encode([(cursor, piece)])
            track.accept(piece)
    np.testing.assert_allclose(track.sink.finish(), whole.values, atol=1e-3)


def test_silence_and_full_scale_stay_finite_in_half_precision(hearing):
    sounds = [(np.zeros(RATE), RATE), (np.sign(say("ant")), RATE), (say(TEXT), RATE)]
    found = api.load(hearing, precision="fp16").search(sounds)
    assert np.isfinite([each.score for each in found]).all()
    assert found[2].text == TEXT


def test_a_written_text_is_aligned_and_its_lines_become_cues(model, hearing, caplog):
    samples, starts = tones.timed("ant bee cat dog eel ant")
    soundfile.write("a.wav", samples, RATE)
    Path("a.txt").write_text("Ant, BEE-cat!\n\n“Dog” 7 eel ant.\n")
    [record] = map(
        json.loads, decode_lines(model, ["a.wav"], targets="a.txt", to="jsonl", times=True)
    )
    assert [word["text"] for word in record["words"]] == Path("a.txt").read_text().split()
    heard = [word["start"] - 0.1 for word in record["words"] if word["confidence"]]
    assert heard == pytest.approx(starts[:2] + starts[3:], abs=0.3)
    assert "cannot say '7'" in caplog.text
    printed = list(decode_lines(model, ["a.wav"], targets="a.txt", to="srt"))
    assert printed[2::4] == ["Ant, BEE-cat!", "“Dog” 7 eel ant."]
    right, wrong, long = model.score(["a.wav"] * 3, ["ant bee cat dog eel ant", "eel", "ant " * 99])
    assert right.log_prob > wrong.log_prob + 10
    assert long.error
    assert all(row["log_prob"] > -5 for row in rows(decode(hearing, references=True)))


def test_a_word_outside_a_closed_vocabulary_is_not_listened_for(model, caplog):
    sound = say("ant bee cat"), RATE
    found = model.score(sound, "ant dance bee/cat", times=True)
    assert [word.confidence > 0.5 for word in found.words] == [True, False, True]
    assert "cannot say 'dance'" in caplog.text
    with pytest.raises(S2SError, match="cannot spell 'dance'"):
        model.decode(sound, hotwords="dance")


def test_lists_are_read_in_the_encoding_given(model):
    Path("list.txt").write_text("ant\ndog\n", "utf-16")
    lists = {"lexicon": "list.txt", "hotwords": "list.txt"}
    assert model.decode((say("ant dog"), RATE), encoding="utf-16", **lists) == "ant dog"


def test_a_bundles_settings_are_only_defaults_and_are_copied_with_it(hearing):
    chosen = {"lm_weight": 2, "word_bonus": 0, "beam_threshold": 200, "unknown_penalty": 1}
    tuned = api.tune(hearing, lm=arpa("a.arpa", "cat"), precision="fp32", **chosen)
    copy, sound = api.load(api.convert(tuned, output="copy"), precision="fp32"), (say("cat"), RATE)
    assert copy.decode(sound) != "cat"
    assert copy.decode(sound, no_lm=True) == copy.decode(sound, lexicon=["cat"], lm_weight=0)
    with pytest.raises(S2SError, match="--unknown-penalty does nothing with a lexicon"):
        copy.decode(sound, lexicon=["cat"], unknown_penalty=2)


def test_the_search_takes_a_language_model_a_lexicon_and_hotwords(model, hearing):
    clip, wide = tones.write("a.wav", "ant cat dog"), {"beam_threshold": 200}
    assert model.decode(clip, lm=arpa("a.arpa", "eel", str.upper)).lower() == "ant cat dog"
    assert "cat" not in model.decode(clip, lm=arpa("b.arpa", "cat"), lm_weight=2, **wide)
    Path("words.txt").write_text("ant\ndog\n")
    assert set(model.decode(clip, lexicon="words.txt", **wide).split()) == {"ant", "dog"}
    assert "eel" in model.decode(clip, hotwords=["eel: 60"], **wide)
    best = model.search(clip, n_best=3, confidence=True, **wide)
    assert len({each.text for each in best.n_best}) == 3
    assert min(word.confidence for word in best.words) > 0.5
    identities = set()
    for unlikely, listed in [("eel", "ant"), ("bee", "ant"), ("bee", "dog")]:
        Path("list.txt").write_text(listed)
        for option in ("lexicon", "hotwords"):
            chosen = {"lm": arpa("c.arpa", unlikely), option: "list.txt"}
            identities.add(decode(hearing, clip, **chosen).manifest.identity)
    assert len(identities) == 6


def test_lattices_are_written_and_kept(model, hearing):
    clip = tones.write("a b.wav", TEXT)
    assert list(decode_lines(model, [clip], lattices="lat.ark")) == [TEXT]
    assert Path("lat.ark").read_bytes().startswith(b"a_b ")
    assert set(TEXT.split()) <= set(Path("lat.words.txt").read_text().split())
    hypotheses = decode(hearing, clip, lattices="again.ark")
    kept = (hypotheses.path / "lattices.ark").read_bytes()
    assert kept == Path("again.ark").read_bytes() == Path("lat.ark").read_bytes()
    assert list(decode_lines(model, [clip], lattices="lat.ark")) == [TEXT]
    with pytest.raises(S2SError, match="exists and holds no lattices"):
        decode(hearing, clip, lattices=clip)


def test_a_graph_of_the_users_own_decides_the_words(model):
    kaldifst, task = pytest.importorskip("kaldifst"), model.task
    labels = [ids[0] + 1 for ids in task.tokenizer.encode(list(tones.WORDS))]
    arcs = [f"{state} 0 {task.blank + 1} 0" for state in range(6)] + list("012345")
    for word, label in enumerate(labels, 1):
        arcs += [f"{state} {word} {label} {word * (state != word)}" for state in range(6)]
    kaldifst.compile("\n".join(arcs) + "\n").write("TLG.fst")
    names = ["<eps>", *(f"{word}s" for word in tones.WORDS)]
    Path("words.txt").write_text("".join(f"{name} {n}\n" for n, name in enumerate(names)))
    options = {"graph": "TLG.fst", "words": "words.txt", "max_active": 50, "lattices": "lat.ark"}
    assert list(decode_lines(model, [tones.write("a.wav", "ant eel")], **options)) == ["ants eels"]
    assert Path("lat.words.txt").read_text().split()[:12] == Path("words.txt").read_text().split()
    with pytest.raises(S2SError, match="whose beam is --beam-threshold"):
        next(decode_lines(model, ["a.wav"], beam=10, **options))


def test_the_attention_decoder_rescores_by_default(live_model):
    sound, task, options = (say("ant cat"), RATE), live_model.task, {"n_best": 16}
    plain = live_model.search(sound, attention_weight=0, **options).n_best
    mixed = {it.text: it.score for it in live_model.search(sound, **options).n_best}
    with live_model.computing():
        encoded = task.network.encode(task.joined([task.features(torch.from_numpy(sound[0]))]))
        targets = api.ops.Packed.of(task.tokenizer.encode_target([plain[0].text]))
        previous = targets.shifted(task.tokenizer.bos_id)
        loss = task.network.speller.predict(encoded, previous).log_probs()
        spelt = float(loss.gather(1, targets.values[:, None]).sum())
    assert mixed["ant cat"] == pytest.approx((plain[0].score + spelt) / 2, abs=1e-2)


def test_the_attention_decoder_keeps_no_rivals_from_a_long_recording(live_model):
    own = live_model.decoder({}).recognizer
    labels, stream = own.network.vocab_size, own.start()
    stream.feed(doubtful := np.log(np.full((20, labels), 1 / labels)))
    assert stream.finish().n_best
    stream.feed(np.tile(np.where(np.arange(labels), -99, 0), (2000, 1)))
    stream.feed(doubtful)
    assert not stream.finish().n_best


@pytest.fixture(scope="module")
def neural(tmp_path_factory):
    """A language model of upper-case text in which no cat is ever named."""
    folder = tmp_path_factory.mktemp("neural")
    lines = [sentence(4, seed).replace("cat", "dog").upper() for seed in range(200)]
    (folder / "a.txt").write_text("\n".join(lines) + "\n")
    data = api.prepare("lm", train=folder / "a.txt", held_out=10, output=folder / "raw")
    data = api.tokenize(data, type="word", output=folder / "data")
    shape = {"decoder_layers": 1, "width": 16, "heads": 1, "feed_forward": 16}
    settings = {f"model.{name}": value for name, value in shape.items()}
    settings |= {"learning_rate": 0.05, "precision": "fp32", "window": 0, "batch_tokens": 128}
    return api.train(
        data, model="transformer-tiny", settings=settings, max_steps=15, output=folder / "run"
    )


def test_a_neural_language_model_rescores_in_its_own_case(model, hearing, neural):
    sound, options = (say("ant dog"), RATE), {"n_best": 16, "beam_threshold": 200}
    plain, lm = model.search(sound, **options), api.load(neural, precision="fp32")
    alone = model.search(sound, lm=neural, lm_weight=0.5, word_bonus=2, **options)
    likely = lm.score("ANT DOG").log_prob
    assert alone.score == pytest.approx(plain.score + 0.5 * likely + 4, abs=1e-2)
    both = [arpa("a.arpa", "eel"), neural]
    shared = model.search(sound, lm=both, lm_weight=0.5, word_bonus=2, rescore_share=1, **options)
    assert shared.score == pytest.approx(alone.score, abs=1e-2)
    for lms, name in [(neural, "lm_weight"), (both, "rescore_share")]:
        tuned = api.tune(hearing, lm=lms, precision="fp32")
        assert name in tuned.manifest.details["tuned"]
        assert api.load(tuned, precision="fp32").decode(sound) == "ant dog"


def test_tune_runs_the_network_once_and_the_folder_alone_decodes(
    hearing, spoken, monkeypatch, caplog
):
    caplog.set_level("INFO", "s2s")
    tuned = api.tune(hearing, lm=arpa("a.arpa", "cat"), precision="fp32")
    assert "WER by --lm-weight" in caplog.text
    assert tuned.manifest.options["split"] == "valid"
    assert (
        api.score(decode(tuned, split="valid"))[0]["wer"] == tuned.manifest.details["tuned"]["wer"]
    )
    with monkeypatch.context() as patch:
        patch.setattr(recognizer, "heard", None)
        api.tune(tuned, lm=arpa("b.arpa", "eel"), precision="fp32")
        chosen = {"lm_weight": 2, "word_bonus": 0, "beam_threshold": 200, "hotwords": "eel: 1"}
        api.tune(hearing, lm="a.arpa", precision="fp32", output="strict", **chosen)
    shutil.move(api.average("strict", "strict"), "moved")
    Path("a.arpa").unlink()
    moved, sound = api.load("moved", precision="fp32"), (say("ant cat"), RATE)
    assert "cat" not in moved.decode(sound)
    for off in ({"no_lm": True}, {"no_bundle": True}, {"lm": "b.arpa"}, {"lm_weight": 0}):
        assert moved.decode(sound, **off) == "ant cat"
    assert not (api.average(hearing, "strict").path / "bundle").exists()
    assert "bundles differ" in caplog.text
    api.train(spoken, model="moved", settings={"precision": "fp32"}, max_steps=1)
    assert "leaves the model's bundle behind" in caplog.text


def test_the_code_in_the_manual(hearing, capsys):
    manual = (Path(__file__).parents[2] / "docs/transcribe.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    api.average(hearing, best=1, output="my-model")
    tones.write("talk.mp3", "cat dog")
    arpa("4gram.arpa", "eel")
    names = {"s2s": api, "samples": (samples := say(TEXT, 8000))}
    exec(code, names | {"chunks": np.array_split(samples, 3)})
    assert re.findall("text='(\\w+)'", capsys.readouterr().out) == TEXT.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 5}, "--top-k does not apply to a conformer model for asr"),
        ({"language": "de"}, "--language does not apply"),
        ({"lm_weight": 1}, "--lm-weight needs --lm"),
        ({"max_active": 9}, "--max-active needs --graph"),
        ({"lattice_beam": 4}, "--lattice-beam needs --lattices"),
        ({"attention_weight": 0.3}, "needs a model with an attention decoder"),
        ({"hotwords": "missing.txt"}, "missing.txt: No such file"),
        ({"lm": "missing.arpa"}, "missing.arpa: no such ARPA file"),
        ({"channel": "left"}, "channel=left"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(model, options, message):
    with pytest.raises(S2SError, match=message):
        model.decode((say("ant"), RATE), **options)


def test_text_and_audio_are_not_taken_for_each_other(model, hearing, neural):
    clip, lm = tones.write("a.wav", "ant"), api.load(neural, precision="fp32")
    refused = {
        "takes audio, not text": lambda: model.decode("Two dogs play."),
        "give a path, bytes or": lambda: model.decode(say("ant")),
        "not finite": lambda: model.decode((np.full(999, np.nan), RATE)),
        "a.wav: is audio, where text is wanted": lambda: next(decode_lines(lm, [clip])),
        "is audio": lambda: decode(neural, clip),
        "--to srt is for audio": lambda: decode(neural, to="srt"),
        "--channel does not apply": lambda: lm.decode("ANT", channel=0),
        "not a language model": lambda: model.decode(clip, lm=hearing),
        "--ensemble does not apply": lambda: decode(hearing, ensemble=hearing),
        "only a CTC model": lambda: api.tune(neural, hotwords="ant"),
    }
    for message, call in refused.items():
        with pytest.raises(S2SError, match=message):
            call()
