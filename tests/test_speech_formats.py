"""Each layout of a speech corpus gives the same rows."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from sound_files import encoded, put, tone
from speech_corpora import clip, packed, stored

from s2s import S2SError, prepare
from s2s.corpora.speech import cutting
from s2s.store.shards import split_sizes

TEXTS = ['say "hi', "yes, sir", "naïve"]
NAMES = ["a-1-0", "a-1-1", "a-1-2"]
ROWS = list(zip(NAMES, TEXTS, strict=True))
CALL = np.stack([tone(2, 300), tone(2, 500)], 1)


def lines(template, header=""):
    return header + "".join(template.format(name, text) + "\n" for name, text in ROWS)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def recording(name, source, channels=(0,), type="file"):
    return {"id": name, "sources": [{"type": type, "channels": channels, "source": source}]}


def supervision(name, text, on=None, start=0, duration=0.125, channel=0):
    times = {"start": start, "duration": duration, "channel": channel}
    return {"id": name, "recording_id": on or name, "text": text} | times


QUOTED = 'wavs/a-1-0.wav,9,"say ""hi"\nwavs/a-1-1.wav,9,"yes, sir"\nwavs/a-1-2.wav,9,naïve\n'
RECORDINGS = [recording(name, f"corpus/wavs/{name}.wav") for name in NAMES]
CUTS = [
    {"id": name, "start": 0, "duration": 0.125, "recording": it}
    | {"supervisions": [supervision(name, text)]}
    for (name, text), it in zip(ROWS, RECORDINGS, strict=True)
]
LAYOUTS = {
    "kaldi": {
        "data/wav.scp": lines("{0} corpus/wavs/{0}.wav"),
        "data/text": "".join(reversed(lines("{0}\t{1}").splitlines(keepends=True))),
        "data/split2/1/wav.scp": "a-1-0 corpus/wavs/a-1-0.wav\n",
    },
    "sphinx": {
        "etc/a.fileids": lines("{0}"),
        "etc/a.transcription": lines("<s> {1} ++UM++ </s> ({0})"),
    },
    "librispeech": {"wavs/a-1.trans.txt": lines("{0} {1}")},
    "deepspeech": {"a.csv": "wav_filename,wav_filesize,transcript\n" + QUOTED},
    "nemo": {
        "manifest.json": jsonl(
            {"audio_filepath": f"/moved/wavs/{name}.wav", "duration": 0.1, "text": text}
            for name, text in ROWS
        )
    },
    "common-voice": {
        "validated.tsv": lines("c\t{0}.wav\t{1}", "client_id\tpath\tsentence\n"),
        "invalidated.tsv": "client_id\tpath\tsentence\nc\ta-1-0.wav\twrong\n",
    },
    "ljspeech": {"metadata.csv": lines("{0}|1455|{1}")},
    "table": {"a.tsv": lines("{1}\twavs\\{0}.wav", "Transcription\tFile Name\n")},
    "lhotse": {
        "recordings.jsonl": jsonl(RECORDINGS),
        "supervisions.jsonl": jsonl(supervision(*row) for row in ROWS),
    },
    "lhotse cuts": {"cuts.json": json.dumps(CUTS, indent=1)},
    "folder": {f"wavs/{name}.txt": text + "\n" for name, text in ROWS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_in_a_folder_and_in_a_tar(layout):
    audio = [put(f"corpus/wavs/{name}.wav", clip(n)).read_bytes() for n, name in enumerate(NAMES)]
    for name, text in LAYOUTS[layout].items():
        put(f"corpus/{name}", "\ufeff" + text.replace("\n", "\r\n"))
    put("corpus/wavs/._a-1-0.wav", "from a Mac")
    expected = list(zip(audio, TEXTS, [0.125] * 3, strict=True))
    forced = prepare("asr", test="corpus", format=layout.split()[0])
    for dataset in (prepare("asr", test="corpus"), forced):
        assert stored(dataset, "test", "audio", "text", "duration") == expected
    packed("corpus.tar.gz", "corpus")
    shutil.rmtree("corpus")
    assert (
        stored(prepare("asr", test="corpus.tar.gz"), "test", "audio", "text", "duration")
        == expected
    )


def kaldi(**files):
    put("call.wav", CALL)
    for name, text in files.items():
        put(f"data/{name.replace('_scp', '.scp')}", text)
    return "data"


def test_kaldi_segments_and_channels_come_from_one_decoding(monkeypatch):
    opened, real = [], cutting.AudioFile
    monkeypatch.setattr(cutting, "AudioFile", lambda source: opened.append(1) or real(source))
    folder = kaldi(
        wav_scp="left call.wav\nright call.wav\n",
        reco2file_and_channel="right call B\nleft call A\n",
        segments="u3 right 1.5 -1\nu1 left 0 1\nu2 right 0.5 1.25\nu4 left 1.5 2.2\n",
        text="u2 two\nu1 one\nu3 three\nu4 four\n",
        utt2spk="u1 ann\nu2 bob\nu3 bob\nu4 u4\n",
    )
    assert stored(prepare("asr", test=folder), "test", "text", "speaker", "samples") == [
        ("one", "ann", CALL[:16000, 0].tolist()),
        ("two", "bob", CALL[8000:20000, 1].tolist()),
        ("three", "bob", CALL[24000:, 1].tolist()),
        ("four", "", CALL[24000:, 0].tolist()),
    ]
    assert len(opened) == 1


def test_kaldi_strays_and_duplicates_are_named(caplog):
    folder = kaldi(
        wav_scp="r call.wav\nidle call.wav\n",
        segments="ok r 0 1\nmute r 0 1\nlate r 1 9\nback r 1 0.5\nlost gone 0 1\n",
        text="ok a\nok a\nlate b\nback c\nlost d\nstray e\n",
    )
    dataset = prepare("asr", test=folder, max_rejected=90)
    reasons = {
        name: why.partition(":")[0]
        for name, why in stored(dataset, "rejected", "utterance", "reason")
    }
    assert reasons == {"mute": "no text", "late": "bad times", "back": "bad times"} | {
        "lost": "missing",
        "stray": "missing",
    }
    for said in ("no segment (idle)", "repeated lines skipped (ok)", "missing (lost, stray)"):
        assert said in caplog.text
    put("data/text", "ok a\n\nok b\n")
    with pytest.raises(S2SError, match="data/text:3: ok is there twice"):
        prepare("asr", test=folder)


def test_commands_run_only_when_allowed():
    kaldi(wav_scp="u1 touch ran; cat call.wav |\nu2 exit 3 |\n", text="u1 one\nu2 two\n")
    put("l/recordings.jsonl", jsonl([recording("r", "touch ran; cat call.wav", (0, 1), "command")]))
    put("l/supervisions.jsonl", jsonl([supervision("s", "one", "r", 1, 0.5, channel=1)]))
    for folder in ("data", "l"):
        with pytest.raises(S2SError, match="--allow-commands"):
            prepare("asr", test=folder)
    assert not Path("ran").exists()
    dataset = prepare("asr", test="data", allow_commands=True, max_rejected=50)
    assert stored(dataset, "test", "samples") == [CALL.mean(1).tolist()]
    assert "exited with 3" in stored(dataset, "rejected", "reason")[0]
    dataset = prepare(
        "asr", test=["l/recordings.jsonl", "l/supervisions.jsonl"], allow_commands=True
    )
    assert stored(dataset, "test", "samples") == [CALL[16000:24000, 1].tolist()]
    put("call.wav", CALL[::-1])
    again = prepare("asr", test="l", allow_commands=True)
    assert stored(again, "test", "samples") == [CALL[::-1][16000:24000, 1].tolist()]


def test_a_cut_shifts_its_supervisions():
    put("call.wav", CALL)
    cut = {"id": "c", "start": 1, "duration": 1, "recording": recording("r", "call.wav", (4, 5))}
    cut["supervisions"] = [supervision("s", "one", "r", 0.25, 0.5, channel=5)]
    mixed = {"id": "m", "type": "MixedCut", "tracks": []}
    put("a.jsonl.gz", gzip.compress(jsonl([cut, mixed]).encode()))
    dataset = prepare("asr", test="a.jsonl.gz", max_rejected=50)
    assert stored(dataset, "test", "samples") == [CALL[20000:28000, 1].tolist()]
    assert stored(dataset, "rejected", "reason") == ["unsupported: a MixedCut"]


def test_an_offset_cuts_and_a_duration_alone_does_not(caplog):
    put("call.wav", CALL)
    rows = [{"offset": 0.5, "duration": 1}, {"duration": 0.5}, {"offset": 0, "duration": 0.5}]
    put("a.json", jsonl({"audio_filepath": "call.wav", "text": "a"} | row for row in rows))
    assert stored(prepare("asr", test="a.json", channel=1), "test", "samples") == [
        CALL[span, 1].tolist() for span in (slice(8000, 24000), slice(None), slice(8000))
    ]
    assert "taken whole" in caplog.text
    with pytest.raises(S2SError, match="has no channel 2"):
        prepare("asr", test="a.json", channel=2)


def test_another_suffix_is_matched_aloud(caplog):
    put("corpus/x.opus", encoded(tone(), "OGG", "OPUS"))
    put("lists/a.csv", "audio,text\nx.wav,hi\n")
    with pytest.raises(S2SError, match=r"x.wav: missing: no such file \(--audio"):
        prepare("asr", test="lists/a.csv")
    for root in ("corpus", packed("corpus.tar", "corpus")):
        assert stored(prepare("asr", test="lists/a.csv", audio=root), "test", "duration") == [0.25]
    assert "absent .wav files read from .opus files" in caplog.text


def test_audio_may_be_one_part_of_a_tar():
    clips = [put(f"c/{number}/x.wav", clip(number)).read_bytes() for number in range(2)]
    put("a.csv", "audio,text\nx.wav,hi\n")
    tar = packed("c.tar", "c")
    found = [prepare("asr", test="a.csv", audio=f"{tar}/{number}") for number in range(2)]
    assert [stored(dataset, "test", "audio")[0] for dataset in found] == clips


def test_lists_and_audio_may_be_pipes():
    for content in (put("x.wav", tone()).read_bytes(), b'{"audio": "x.wav", "text": "hi"}'):
        end, start = os.pipe()
        os.write(start, content)
        os.close(start)
        assert stored(prepare("asr", test=f"/dev/fd/{end}"), "test", "duration") == [0.25]
        os.close(end)


def test_columns_are_named_or_numbered():
    put("x.wav", tone())
    put("a.csv", "who;clip;said;score\nann;x.wav;hi;5\n")
    with pytest.raises(S2SError, match=r"a.csv:1: found no audio column .* --columns"):
        prepare("asr", test="a.csv")
    dataset = prepare("asr", test="a.csv", columns=["clip", "said", "who"])
    assert stored(dataset, "test", "text", "speaker", "original_score") == [("hi", "ann", "5")]
    put("b.csv", "ann,x.wav,hi\n")
    assert stored(prepare("asr", test="b.csv", columns=["2", "3"]), "test", "text") == ["hi"]


def test_bare_audio_is_only_a_test_set():
    files = [put(f"talks/{number}.wav", clip(number)) for number in range(2)]
    for given in ("talks", files):
        assert stored(prepare("asr", test=given), "test", "text") == ["", ""]
        with pytest.raises(S2SError, match="has no transcripts"):
            prepare("asr", train=given)


def test_links_in_a_circle_end():
    put("talks/a/x.wav", tone())
    Path("talks/b").mkdir()
    for link, target in [("a/to", "../b"), ("b/to", "../a"), ("a/up", "..")]:
        Path("talks", link).symlink_to(target)
    assert stored(prepare("asr", test="talks"), "test", "file") == ["a/x.wav", "b/to/x.wav"]


def test_a_name_that_is_not_utf8():
    put(os.fsdecode(b"talks/caf\xe9.wav"), tone())
    assert stored(prepare("asr", test="talks"), "test", "file") == ["caf\ufffd.wav"]


@pytest.fixture
def parts():
    for number, part in enumerate(["train-a", "train-b", "dev-a", "test-a"]):
        put(f"Libri/{part}/{number}/1/{number}-1-0.flac", clip(number))
        put(f"Libri/{part}/{number}/1/{number}-1.trans.txt", f"{number}-1-0 {part}\n")
    return "Libri"


def texts(dataset):
    return {split: stored(dataset, split, "text") for split in split_sizes(dataset)}


def test_a_corpus_keeps_its_own_splits(parts):
    own = {"train": ["train-a", "train-b"], "valid": ["dev-a"], "test": ["test-a"]}
    for path in (parts, packed("l.tgz", parts)):
        assert texts(prepare("asr", train=path)) == own
        assert texts(prepare("asr", train=path, valid=path, test=path)) == own
        assert texts(prepare("asr", test=path)) == {"test": ["test-a"]}
        assert texts(prepare("asr", train=path, test=f"{path}/dev-a")) == own | {"test": ["dev-a"]}
    with pytest.raises(S2SError, match="holds no dev-b; it has Libri, Libri/dev-a"):
        prepare("asr", test="l.tgz/dev-b")
    with pytest.raises(S2SError, match="holds only the test set"):
        prepare("asr", train=packed("some.tar", "Libri/test-a"))


def test_a_split_column_is_honoured():
    rows = [
        f"{put(f'{n}.wav', clip(n))},{it},{it}\n" for n, it in enumerate(["test", "train", "dev"])
    ]
    dataset = prepare("asr", train=put("all.csv", "audio,text,split\n" + "".join(rows)))
    assert texts(dataset) == {"train": ["train"], "valid": ["dev"], "test": ["test"]}


@pytest.mark.parametrize(("name", "kept"), [("l.tar", 5120), ("l.tar", 5000), ("l.tgz", 600)])
def test_a_tar_that_was_cut_short_is_refused(parts, name, kept):
    put(name, Path(packed(name, parts)).read_bytes()[:kept])
    with pytest.raises(S2SError, match="not a whole tar"):
        prepare("asr", train=name)


def test_a_tar_holds_all_that_it_names():
    outside = put("outside.wav", tone()).resolve()
    put("c/real.wav", tone())
    Path("c/in.wav").symlink_to("real.wav")
    Path("c/out.wav").symlink_to(outside)
    put("c/a.csv", f"audio,text\nin.wav,in\nout.wav,link\n{outside},path\n")
    dataset = prepare("asr", test=packed("c.tar", "c"), max_rejected=100)
    assert texts(dataset) == {"test": ["in"], "rejected": ["link", "path"]}


def test_speech_commands():
    for number, name in enumerate(["yes/ann_nohash_0", "yes/bob_nohash_0", "train/cy_nohash_0"]):
        put(f"sc/{name}.wav", clip(number))
    put("sc/_background_noise_/tap.wav", tone(2.5, 333.3))
    put("sc/testing_list.txt", "yes/bob_nohash_0.wav\n")
    for path in ("sc", packed("sc.tar.gz", "sc")):
        dataset = prepare("classify", train=path, held_out=0)
        assert stored(dataset, "test", "label", "speaker") == [("yes", "bob")]
        assert stored(dataset, "train", "label", "duration") == [
            *[("_silence_", 1.0)] * 2,
            ("train", 0.125),
            ("yes", 0.125),
        ]


def test_other_layouts_of_classes():
    for number, name in enumerate(["train/no", "train/yes", "test/yes"]):
        put(f"d/{name}/0.wav", clip(number))
    dataset = prepare("classify", train="d", held_out=0)
    assert [stored(dataset, it, "label") for it in ("train", "test")] == [["no", "yes"], ["yes"]]
    put("old.csv", "no,d/train/no/0.wav\n yes ,d/train/yes/0.wav\n")
    put("a.jsonl", jsonl({"path": f"d/train/{it}/0.wav", "class": it} for it in ("no", "yes")))
    for given in (["d/train/no", "d/train/yes"], "old.csv", "a.jsonl"):
        assert stored(prepare("classify", test=given), "test", "label") == ["no", "yes"]


def test_text_and_images_are_no_audio():
    put("pictures/cat/1.jpg", b"\xff\xd8")
    for path in ("pictures", put("reviews.csv", "label,review\n1,good\n")):
        with pytest.raises(S2SError, match="--input text"):
            prepare("classify", train=path, input="audio")


def test_real_lists(data):
    formats = data / "formats"
    russian = prepare("asr", test=formats / "csv/deepspeech_ru")
    assert stored(russian, "test", "audio") == [(formats / "csv/deepspeech_ru/ru.wav").read_bytes()]
    for path in ("kaldi", "lhotse", "lhotse/recordings.jsonl.gz"):
        with pytest.raises(S2SError, match="shell commands, such as `sox"):
            prepare("asr", test=formats / path)
    lacking = {"lhotse/cuts.json": 1, "common_voice": 5, "csv/openseq2seq_toy_data.csv": 10}
    for path, rows in (lacking | {"nemo": 130}).items():
        with pytest.raises(S2SError, match=f"{rows} of {rows} rows .* missing"):
            prepare("asr", test=formats / path)
