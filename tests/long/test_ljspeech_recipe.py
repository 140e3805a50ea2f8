"""The recipe for LJ Speech, on 100 of its clips and with a few steps of training."""

from pathlib import Path

from recipes import make, printed

from s2s.stages.inspect import inspect

BRIEF = "--max-steps 2 --precision fp32 --threads 1"


def test_a_voice_is_scored_both_ways_with_and_without_a_vocoder(data):
    Path("corpus").mkdir()
    Path("corpus/LJSpeech-1.1.tar").symlink_to(data / "ljspeech/ljspeech_100.tar")
    settings = ["DATA=corpus", "MINUTES=", "MODEL=voice-tiny", f"TRAIN_OPTIONS={BRIEF}"]
    settings += ["VOCODER_MINUTES=", "VOCODER=vocoder-tiny", f"VOCODER_OPTIONS={BRIEF}"]
    settings += ["RECOGNIZER=hf:openai/whisper-tiny", "all", "vocoded"]
    settings += ["RECOGNIZER_OPTIONS=--language en --beam 1 --max-length 4"]
    make(*settings, recipe="ljspeech")
    assert inspect(printed("prepare")).splits == {"train": 90, "valid": 5, "test": 5}
    assert printed("vocoded-decode") != printed("decode")
    for start in ("", "vocoded-"):
        assert "mcd" in printed(f"{start}score").lower()
        assert "norm:spoken-en" in printed(f"{start}heard-score")
    assert make(*settings, recipe="ljspeech")[0] == []
