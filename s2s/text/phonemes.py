"""Words to phonemes, by eSpeak NG: its dictionaries, and its rules for any other word."""

import ctypes
import re
from functools import cache
from textwrap import wrap
from threading import Lock

from s2s.errors import S2SError
from s2s.text.english import extra

STRESSES = "ˈˌ"

# From speak_lib.h.
_SYNCHRONOUS, _DONT_EXIT, _UTF8, _IPA = 2, 0x8000, 1, 2
_BETWEEN = "_"
_VOICES = {"en": "en-us"}
# Its buffers are fixed. A longer clause loses its end, and a.b.c. at length overruns one.
_LONGEST_WORD, _LONGEST_CLAUSE = 40, 300
_DOTTED = re.compile(r"((?:\w\s*\.\s*){8})")
_CHANGE_OF_LANGUAGE = re.compile(r"\([a-z-]+\)")


class _Library:
    """It has one voice and one buffer for the whole process."""

    def __init__(self) -> None:
        loader = extra("espeakng_loader")
        self._calls = ctypes.CDLL(loader.get_library_path())
        self._calls.espeak_TextToPhonemes.restype = ctypes.c_char_p
        data = loader.get_data_path()
        if self._calls.espeak_Initialize(_SYNCHRONOUS, 0, data.encode(), _DONT_EXIT) <= 0:
            raise S2SError(f"{data}: eSpeak NG cannot read it; install it under a shorter path")
        self._language = ""

    def transcribe(self, text: str, language: str) -> str:
        if language != self._language:
            self._language = ""
            if self._calls.espeak_SetVoiceByName(_VOICES.get(language, language).encode()):
                raise S2SError(f"no phonemes are known for {language!r}; use --type char")
            self._language = language
        rest, clauses = ctypes.c_char_p(text.encode()), []
        while ctypes.cast(rest, ctypes.c_void_p):
            mode = _IPA | ord(_BETWEEN) << 8
            clauses.append(self._calls.espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, mode))
        return b" ".join(clauses).decode(errors="ignore")


_library, _lock = cache(_Library), Lock()


def phonemes_of(text: str, language: str) -> list[list[str]]:
    """Each word's, in IPA. A stressed vowel is one phoneme, with its mark.

    >>> phonemes_of("hi there", "en")
    [['h', 'ˈaɪ'], ['ð', 'ˈɛɹ']]
    """
    text = " ".join(re.findall(rf"\S{{1,{_LONGEST_WORD}}}", text))
    clauses = [part for each in _DOTTED.split(text) for part in wrap(each, _LONGEST_CLAUSE)]
    with _lock:
        said = " ".join(_library().transcribe(clause, language) for clause in clauses)
    said = _CHANGE_OF_LANGUAGE.sub("", said)
    words = (list(filter(None, word.split(_BETWEEN))) for word in said.split())
    return list(filter(None, words))
