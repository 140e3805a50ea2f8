"""Kaldi's data folders, whose files are joined by id."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

from s2s.corpora.speech.listing import MISSING, Cut, Listing, Request, Utterance, split_named, timed
from s2s.corpora.speech.locating import locate
from s2s.corpora.speech.stores import Place
from s2s.errors import S2SError

_FILES = ("wav.scp", "text", "segments", "utt2spk", "reco2file_and_channel")
_SIDES = {"A": 0, "B": 1, "1": 0, "2": 1}


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    """A folder inside another, such as `split4/1`, repeats its rows."""
    named = {folder for folder, name in map(posixpath.split, names) if name in _FILES}
    folders = sorted(folder for folder in named if (root / folder / "wav.scp").is_file())
    for folder in folders:
        if not any(it != folder and folder.startswith(it and f"{it}/") for it in folders):
            place = root / folder
            yield Listing(place.name, place, partial(_read, place), split_named(folder))


def _read(folder: Place, request: Request) -> list[Utterance]:
    recordings, texts, segments, speakers, sides = (
        request.keyed(folder / name) if (folder / name).is_file() else {} for name in _FILES
    )
    spans = segments if (folder / "segments").is_file() else {it: f"{it} 0 -1" for it in recordings}
    utterances, used = [], set()
    for name in sorted(spans.keys() | texts.keys()):
        # Kaldi's own way to say that the speaker is unknown is to repeat the id.
        speaker = "" if speakers.get(name) == name else speakers.get(name, "")
        utterances.append(utterance := Utterance("", None, texts.get(name), speaker, name))
        if name not in spans:
            utterance.fault = f"{MISSING}: it is not in {'segments' if segments else 'wav.scp'}"
            continue
        fields = spans[name].split()
        if len(fields) not in (3, 4) or not "".join(fields[3:] or "0").isdecimal():
            raise S2SError(
                f"{folder / 'segments'}: the line of {name} must be: utterance recording start end"
            )
        recording, start, end, *channel = fields
        if recording not in recordings:
            utterance.fault = f"{MISSING}: its recording {recording} is not in wav.scp"
            continue
        used.add(recording)
        if channel:
            utterance.cut = Cut(channel=int(channel[0]))
        elif (side := _SIDES.get("".join(sides.get(recording, "").split()[1:]))) is not None:
            utterance.cut = Cut(channel=side, unless_mono=True)
        timed(utterance, start, end)
        utterance.file = recordings[recording]
        if utterance.file.endswith("|"):
            utterance.audio = request.command(utterance.file[:-1].strip(), folder / "wav.scp")
    note = request.reading.note_names
    note("recordings with no segment", sorted(recordings.keys() - used))
    note("ids in utt2spk alone", sorted(speakers.keys() - spans.keys() - texts.keys()))
    if speakers:
        note("ids that utt2spk lacks", sorted(spans.keys() - speakers.keys()))
    locate(utterances, folder, request, from_cwd=True)
    return utterances
