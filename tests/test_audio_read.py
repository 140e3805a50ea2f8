import os
import struct
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sound_files import RATE, encoded, muxed, put, tone

from s2s.audio.read import AudioFile, Unreadable, read_audio

SECOND = tone(1)
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 5 * RATE).astype(np.float32)


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("format", "subtype", "error"),
    [
        ("WAV", "PCM_U8", 0.01),
        ("WAV", "PCM_16", 0),
        ("WAV", "PCM_24", 0),
        ("WAV", "FLOAT", 0),
        ("WAV", "ULAW", 0.01),
        ("RF64", "PCM_16", 0),
        ("AIFF", "PCM_16", 0),
        ("CAF", "PCM_16", 0),
        ("FLAC", "PCM_16", 0),
        ("NIST", "PCM_16", 0),
        ("NIST", "ULAW", 0.01),
        ("OGG", "VORBIS", 0.02),
        ("OGG", "OPUS", 0.02),
        ("MP3", None, 0.02),
    ],
)
def test_every_format_gives_the_samples(format, subtype, error):
    content = encoded(SECOND, format, subtype)
    for source in (content, put("misnamed.wav", content)):
        samples, rate = read_audio(source)
        assert (rate, samples.dtype, len(samples)) == (RATE, np.float32, RATE)
        assert np.abs(samples - SECOND).mean() <= error


@pytest.mark.parametrize(
    ("format", "codec", "rate", "video"),
    [
        ("ipod", "aac", RATE, False),
        ("mp4", "aac", 44_100, True),
        ("webm", "libopus", 48_000, False),
        ("matroska", "flac", RATE, True),
    ],
)
def test_containers_lose_their_padding(format, codec, rate, video):
    wave = tone(5, rate=rate)
    content = muxed(wave, format, codec, rate, video)
    samples, found = read_audio(content)
    assert (found, len(samples), AudioFile(content).has_video) == (rate, len(wave), video)
    assert np.abs(samples - wave).mean() < 0.02


def test_tags_need_not_be_utf_8():
    content = muxed(SECOND, "ipod", "aac")
    latin = content.replace(b"Lavf", b"L\xe4v\xff").replace(b"SoundHandler", b"S\xf6undHandler")
    assert latin != content
    assert np.array_equal(read_audio(latin)[0], read_audio(content)[0])


@pytest.mark.parametrize("length", [0, 1000, 10**6, 0x7FFFFFFF, 0xFFFFFFFF])
def test_the_decoded_length_of_a_wav_counts(length):
    content = bytearray(encoded(SECOND))
    content[4:8], content[40:44] = (
        struct.pack("<I", n) for n in (min(length + 36, 2**32 - 1), length)
    )
    for source in (bytes(content), put("a.wav", bytes(content))):
        assert np.array_equal(read_audio(source)[0], SECOND)


def test_what_follows_the_samples_is_not_audio():
    for tag in (b"LIST\x08\0\0\0INFOabcd", b"TAG" + bytes(125)):
        assert np.array_equal(read_audio(encoded(SECOND) + tag)[0], SECOND)


def test_a_streamed_flac_has_no_length():
    content = bytearray(encoded(NOISE, "FLAC"))
    content[22:26] = bytes(4)
    assert len(read_audio(bytes(content))[0]) == len(NOISE)


@pytest.mark.parametrize(("format", "subtype"), [("OGG", "VORBIS"), ("MP3", None)])
def test_joined_files_are_read_to_the_end(format, subtype):
    joined = encoded(SECOND, format, subtype) + encoded(tone(2), format, subtype)
    assert len(read_audio(joined)[0]) == pytest.approx(3 * RATE, rel=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: encoded(NOISE, "FLAC"),
        lambda: encoded(NOISE, "OGG", "OPUS"),
        lambda: encoded(NOISE, "OGG", "VORBIS"),
        lambda: encoded(NOISE, "MP3"),
        lambda: muxed(NOISE, "ipod", "aac"),
        lambda: muxed(NOISE, "ipod", "aac", movflags="faststart"),
        lambda: muxed(NOISE, "webm", "libopus"),
    ],
)
def test_cut_and_damaged_files_are_refused(make):
    content = make()
    third = len(content) // 3
    holed = content[:third] + bytes(third) + content[2 * third :]
    for bad in (content[: 2 * third], content[:30], holed):
        for source in (bad, put("bad", bad)):
            with pytest.raises(Unreadable, match=r"cut short|damaged|no audio"):
                read_audio(source)


def sphere(coding):
    fields = f"sample_rate -i 16000\nchannel_count -i 1\nsample_n_bytes -i 2\n{coding}\nend_head\n"
    return f"NIST_1A\n   1024\n{fields}".ljust(1024).encode() + bytes(4000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (encoded(SECOND)[:44], "a header and no audio"),
        (b"<html>Not found</html>", "not audio"),
        (NOISE.tobytes(), "not audio|damaged"),
        (sphere("sample_coding -s26 pcm,embedded-shorten-v2.00"), "shorten"),
        (encoded(np.array([0, np.nan]), subtype="FLOAT"), "not finite"),
        (encoded(np.array([0, 1e30]), subtype="FLOAT"), "beyond full scale"),
        (encoded(SECOND, rate=1), "limits of 1,000 and 384,000"),
        (encoded(np.zeros((10, 65))), "limit of 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read_audio(content)


def test_paths_that_are_no_files():
    with pytest.raises(Unreadable, match="No such file"):
        read_audio("absent.wav")
    with pytest.raises(Unreadable, match="directory"):
        read_audio(".")


def test_a_playlist_opens_nothing():
    put("other.mp3", encoded(SECOND, "MP3"))
    playlists = {
        "list.ffconcat": "ffconcat version 1.0\nfile other.mp3\n",
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        with pytest.raises(Unreadable, match="not audio"):
            read_audio(put(name, text))


def test_channels_are_mixed_or_chosen():
    other = tone(1, 700)
    call = encoded(np.stack([SECOND, other], 1))
    assert np.array_equal(read_audio(call)[0], (SECOND + other) / 2)
    assert np.array_equal(read_audio(call, 1)[0], other)
    with pytest.raises(Unreadable, match="no channel 2; its last is 1"):
        read_audio(call, 2)


def test_channels_in_opposite_phase_do_not_cancel():
    assert np.array_equal(read_audio(encoded(np.stack([SECOND, -SECOND], 1)))[0], SECOND)


def test_a_pipe_is_read_in_bounded_memory():
    content = encoded(np.zeros(300 * RATE, np.int16))
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[content])
    writer.start()
    tracemalloc.start()
    count = sum(map(len, AudioFile("pipe").blocks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    writer.join()
    assert count == 300 * RATE
    assert peak < len(content) / 4
