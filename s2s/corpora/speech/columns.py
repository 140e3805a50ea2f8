"""Which column of a table of recordings holds what."""

from collections.abc import Sequence
from dataclasses import dataclass

from s2s.corpora.columns import column_key, first_of, metadata_places, place_of, repeated
from s2s.corpora.rows import Reading, Row
from s2s.corpora.speech.listing import (
    BAD_TIMES,
    FILE,
    START,
    UTTERANCE,
    Cut,
    Utterance,
    split_named,
    timed,
)
from s2s.corpora.survey import TAKEN
from s2s.schema import AUDIO, DURATION, LABEL, SPEAKER, TEXT, TaskSchema

REFERENCE = "reference"

# For each part, the names that its column may have; the first that is present is taken.
_FILES = (
    *("audio_filepath", "wav_filename", AUDIO, "audio_path", "audio_file", "audio_filename"),
    *("wav", "wav_path", "path", "file_name", "filename", "file_path", "filepath", "fname", FILE),
)
_REFERENCES = {
    TEXT: (TEXT, "transcript", "transcription", "sentence", "normalized_text", "wrd", "words"),
    LABEL: (LABEL, "class", "category", "command", "keyword", "intent", "target"),
}
_OTHERS = {
    SPEAKER: (SPEAKER, "speaker_id", "client_id", "spk_id", "spk"),
    UTTERANCE: (UTTERANCE, "utterance_id", "utt_id", "id"),
    START: ("offset", START, "start_time", "begin", "begin_time"),
    "end": ("end", "end_time", "stop", "stop_time"),
    DURATION: (DURATION,),
    "channel": ("channel",),
}
_SPLITS = ("original_split", "subset", "set", "partition")
"""Metadata that may name a row's split."""
_OWN = (*TAKEN, *_OTHERS, FILE, AUDIO, REFERENCE, "error", "words", "confidence")
"""What s2s calls its own columns, here or in hypotheses."""


@dataclass(frozen=True)
class AudioLayout:
    places: dict[str, int]
    """Of the parts, and then of the metadata."""

    @property
    def texts(self) -> Sequence[int]:
        return [self.places[part] for part in (FILE, REFERENCE) if part in self.places]

    @property
    def width(self) -> int:
        return max(self.places.values()) + 1

    def rows(self, cells: Sequence[str], reading: Reading) -> list[Row]:
        return [{name: cells[place] for name, place in self.places.items()}]


def find_layout(
    schema: TaskSchema, names: Sequence[str], chosen: Sequence[str], where: str
) -> AudioLayout | None:
    """None if `names` has no audio. `chosen` are the audio, the reference and the speaker."""
    keys = [column_key(name) for name in names]
    picked = dict(zip((FILE, REFERENCE, SPEAKER), chosen, strict=False))
    places: dict[str, int] = {}
    for part, usual in {FILE: _FILES, REFERENCE: _REFERENCES[schema.reference], **_OTHERS}.items():
        place = place_of(picked[part], keys) if part in picked else first_of(usual, keys)
        if place is None and (part == FILE or part in picked):
            return None
        if place is None or (part not in picked and place in places.values()):
            continue
        by_name = not picked.get(part, "").isdecimal()
        if part in (FILE, REFERENCE) and by_name and keys.count(keys[place]) > 1:
            raise repeated(names[place], where)
        places[part] = place
    if "onset" in keys and "offset" in keys:  # Beside an onset, an offset is where a sound ends.
        places |= {START: keys.index("onset"), "end": keys.index("offset")}
    own = (*_OWN, schema.reference, *schema.token_columns)
    return AudioLayout(places | metadata_places(keys, set(places.values()), own))


def utterance_in(row: Row) -> Utterance:
    """A duration with no start only describes the file, which is never cut to fit it."""
    has_start = START in row
    speaker, name, start, end, duration, channel = (row.pop(part, "").strip() for part in _OTHERS)
    utterance = Utterance(row.pop(FILE).strip(), None, row.pop(REFERENCE, None), speaker, name)
    utterance.metadata = row
    utterance.split = split_named(next((row[it] for it in _SPLITS if it in row), ""))
    if channel:
        number = {"A": "0", "B": "1"}.get(channel, channel)
        if number.isdecimal() and len(number) < 4:
            utterance.cut = Cut(channel=int(number))
        else:
            utterance.fault = (
                f"bad channel: {channel} is not a number from 0, nor A or B; "
                "if the column means something else, rename it"
            )
    if end and not has_start:
        utterance.fault = f"{BAD_TIMES}: it has an end and no start; name that column start"
    elif start or end:
        timed(utterance, start, end, duration)
    elif duration.replace(".", "", 1).isdecimal():
        utterance.stated_seconds = float(duration)
    return utterance
