"""Corpora as people lay them out, where a wrong guess would teach a model the wrong thing."""

import logging
from pathlib import Path

import pytest
from sound_files import put, tone
from speech_corpora import clip, packed, stored

from s2s import S2SError, prepare

TALK = tone(1, 333.3)


def clips(*names):
    for number, name in enumerate(names):
        put(name, clip(number))


def segments(header):
    put("talk.wav", TALK)
    return put("a.csv", f"file,{header},text\ntalk.wav,0,0.25,a\ntalk.wav,0.25,0.5,b\n")


@pytest.mark.parametrize("header", ["begin_time,end_time", "start,stop", "onset,offset"])
def test_other_names_for_times(header):
    found = stored(prepare("asr", test=segments(header)), "test", "samples")
    assert found == [TALK[:4000].tolist(), TALK[4000:8000].tolist()]


def test_times_under_unknown_names_are_noticed(caplog):
    with pytest.raises(S2SError, match="an end and no start"):
        prepare("asr", test=segments("from,end"))
    prepare("asr", test=segments("start,to"))
    assert "taken to the end of the file (talk.wav): 1" in caplog.text
    prepare("asr", test=segments("t0,t1"))
    assert "name the columns start and end, in seconds (talk.wav): 1" in caplog.text


def test_test_rows_stay_out_of_training_or_are_named(caplog):
    clips("c/train/a.wav", "c/test/b.wav")
    put("a.csv", "file,text,Subset\nc/train/a.wav,a,training\nc/test/b.wav,b,testing\n")
    dataset = prepare("asr", train="a.csv", held_out=0)
    assert [stored(dataset, it, "text") for it in ("train", "test")] == [["a"], ["b"]]
    put("c/train/a.txt", "a")
    put("c/test/b.txt", "b")
    prepare("asr", train=["c/test", "c/train"], held_out=0)
    assert "c/test: rows used for training, though named as test: 1" in caplog.text


def test_a_converted_copy_is_left_out_and_a_glob_may_name_transcripts(caplog):
    clips("c/a.flac", "c/a.wav")
    put("c/a.txt", "hi")
    for given in ("c", sorted(Path("c").iterdir())):
        found = stored(prepare("asr", test=given), "test", "text", "samples")
        assert found == [("hi", clip(1).tolist())]
    assert "copies in another format (a.flac): 1" in caplog.text
    with pytest.raises(S2SError, match="no input is such a list"):
        prepare("asr", test="c", audio="c")


def test_transcripts_in_a_parallel_folder():
    clips("c/wav48/ann/1.wav", "c/wav48/bob/1.wav", "c/calls/ann/1.wav")
    put("c/txt/ann/1.txt", "one")
    put("c/txt/bob/1.txt", "two")
    for given in ("c", packed("c.tar", "c")):
        dataset = prepare("asr", test=given, names="{speaker}/{take}", max_rejected=50)
        assert stored(dataset, "test", "text", "speaker") == [("one", "ann"), ("two", "bob")]
        assert stored(dataset, "rejected", "file") == ["calls/ann/1.wav"]


def test_times_in_a_transcript_are_not_its_words():
    timed = ["1\n00:00:01,000 --> 00:00:02,000\nhi", "0.000000\t1.200000\thi", "0 3100000 sil"]
    for number, text in enumerate([*timed, "0 1 2"]):
        put(f"c/{number}.wav", clip(number))
        put(f"c/{number}.txt", text)
    assert stored(prepare("asr", test="c", max_rejected=75), "test", "text") == ["0 1 2"]


def test_labels_in_the_names_of_files(s2s):
    clips("c/7_ann_0.wav", "c/dog_bark_bob_12.flac", "c/7_ann_0.flac")
    with pytest.raises(S2SError, match=r"has no labels.*\n.*--names '\{label\}_\{speaker\}"):
        prepare("classify", train="c")
    with pytest.raises(S2SError, match=r"7_ann_0.wav: bad name: it does not fit \{label\}-"):
        prepare("classify", test="c", names="{label}-{take}")
    for pattern in ("{digit}_{take}", "{label}{take}", "{label}_{label}"):
        with pytest.raises(S2SError, match=r"give \{label\}"):
            prepare("classify", train="c", names=pattern)
    tar = packed("c.tar", "c")
    for given in ("c", tar):
        dataset = prepare("classify", test=given, names="{label}_{speaker}_{take}.wav")
        assert stored(dataset, "test", "label", "speaker") == [("7", "ann"), ("dog_bark", "bob")]
    done = s2s("prepare", "classify", "--train", tar, "--names", "{kind}_{label}_{take}")
    assert "labels in train (2): 'ann' 'bark_bob'" in done.stderr


def test_a_folder_called_audio_is_no_class():
    clips(*(f"c/{it}.wav" for it in ("train/audio/no/a", "train/audio/yes/b", "train/audio/no/c")))
    put("c/train/validation_list.txt", "no/c.wav\n")
    put("c/test/audio/yes/d.wav", clip(9))
    dataset = prepare("classify", train="c", held_out=0)
    found = [stored(dataset, it, "label") for it in ("train", "valid", "test")]
    assert found == [["no", "yes"], ["no"], ["yes"]]


def test_folders_that_may_not_be_classes_are_shown(caplog):
    caplog.set_level(logging.INFO, "s2s")
    clips("c/audio/fold1/a.wav", "c/audio/fold2/b.wav")
    put("c/about/sounds.csv", "slice,class\na.wav,dog\n")
    prepare("classify", train="c", held_out=0)
    assert "not read for labels; see --columns (about/sounds.csv)" in caplog.text
    assert "'fold1' 'fold2'" in caplog.text


def test_a_folder_of_tars_says_which_to_name():
    Path("downloads").mkdir()
    packed("downloads/a.tar", put("a.wav", tone()))
    with pytest.raises(S2SError, match=r"name it, as in downloads/a\.tar"):
        prepare("asr", train="downloads")


def test_identity_knows_which_file_each_name_means():
    clips("a/x.wav", "b/x.wav")
    lists = [put(f"{it}/m.csv", "file,text\nx.wav,hi\n") for it in "ab"]
    found = [prepare("asr", train=lists[0], valid=lists[1], test=it) for it in lists]
    assert [stored(it, "test", "samples") for it in found] == [[clip(n).tolist()] for n in (0, 1)]
