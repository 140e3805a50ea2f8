"""LibriSpeech's layout: PART/SPEAKER/CHAPTER, with the chapter's transcripts in one file."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from s2s.corpora.speech.listing import MISSING, Listing, Request, Utterance, split_named
from s2s.corpora.speech.stores import Place, is_audio


def find(root: Place, names: Sequence[str], request: Request) -> Iterator[Listing]:
    parts = defaultdict(list)
    for name in names:
        if name.endswith(".trans.txt"):
            parts["/".join(name.split("/")[:-3])].append(root / name)
    for part, chapters in parts.items():
        place = chapters[0] if len(names) == 1 else root / part
        name = place.name.removesuffix(".trans.txt")
        yield Listing(name, place, partial(_read, chapters), split_named(part))


def _read(chapters: Sequence[Place], request: Request) -> Iterator[Utterance]:
    for chapter in chapters:
        folder, texts = chapter.parent, request.keyed(chapter)
        own = chapter.name.removesuffix(".trans.txt") + "-"
        files = (it for it in folder.tree.files_in(folder.path) if is_audio(it))
        stems = {posixpath.splitext(name)[0] for name in files if name.startswith(own)}
        for name in sorted(texts.keys() | stems):
            audio = (folder / name).with_audio_suffix()
            file, speaker = posixpath.basename(audio.path if audio else ""), name.partition("-")[0]
            fault = "" if audio else f"{MISSING}: no audio has its name"
            yield Utterance(file, audio, texts.get(name), speaker, name, fault=fault)
