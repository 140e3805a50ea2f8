"""What training makes of clips, so that a model of words alone also knows what is none of them.

A clip comes as it is, or with silence around it. A scene is a stretch of a long recording: words,
pauses, noises, and babble that is cut from the clips. Each frame has a target. All of it is done
on energies, which add up as sounds do.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from s2s.audio.augment import noise_pool, stretched, white_noise
from s2s.audio.features import Features
from s2s.tasks.classify.levels import sounding

UNSURE = -1
"""The target of a frame that teaches nothing: one at a word's edge, or in a word that is cut."""

_TINY = 1e-12
# In seconds.
_BLOCK = 0.01
_FADE = 0.04
_LONGEST_SILENCE = 0.5
_PAUSES = (0.06, 0.9)


class Part(NamedTuple):
    energies: np.ndarray
    """[frames, bands], or a waveform's [samples, 1]."""
    targets: np.ndarray
    """A label id for each frame."""


class Clip(NamedTuple):
    energies: np.ndarray
    label: int
    sound: slice
    peak: float
    """The power of its loudest moment."""


class Scenes:
    """`other` is the target of all that is no label's."""

    def __init__(self, features: Features, other: int) -> None:
        settings = features.settings
        self._features, self._other = features, other
        self._waveform = settings.features == "waveform"
        self._rate = settings.sample_rate / settings.hop
        self._bands = noise_pool(features).shape[1]
        self._block, self._fade = self._count(_BLOCK), self._count(_FADE)

    def clip(self, energies: np.ndarray, label: int) -> Clip:
        power = self._power(energies)
        found, block = sounding(power), self._block
        sound = slice(found.start * block, min(found.stop * block, len(energies)))
        return Clip(energies, label, sound, max(float(power.max()), _TINY))

    def alone(self, clip: Clip, random: np.random.Generator) -> Part:
        """Half of the time with silence before and after."""
        targets, sound = np.full(len(clip.energies), self._other), clip.sound
        targets[max(sound.start - self._fade, 0) : sound.stop + self._fade] = UNSURE
        targets[sound] = clip.label
        whole = Part(clip.energies, targets)
        if random.random() < 0.5:
            before, after = _LONGEST_SILENCE * random.random(2) ** 2
            whole = _joined([self._pause(before), whole, self._pause(after)])
            whole = self._in_a_room(whole, clip.peak, random)
        return whole._replace(energies=self._coloured(whole.energies, random))

    def scene(self, clips: Sequence[Clip], seconds: float, random: np.random.Generator) -> Part:
        length, parts = self._count(seconds), list[Part]()
        makers = [self._word, self._babble, self._noise]
        while sum(len(part.targets) for part in parts) < 1.3 * length:
            sound = makers[np.searchsorted([0.3, 0.9], random.random())](clips, random)
            pause = self._pause(np.exp(random.uniform(*np.log(_PAUSES))))
            parts += [sound._replace(energies=self._louder(sound.energies, 8, random)), pause]
        energies, targets = self._in_a_room(_joined(parts), 1.0, random)
        start = int(random.integers(len(targets) - length + 1))
        if random.random() < 0.08:  # Nothing but the room.
            energies, targets = self._in_a_room(self._pause(seconds), 1.0, random)
            start = 0
        energies, targets = energies[start : start + length], targets[start : start + length]
        for ends in (targets, targets[::-1]):
            ends[: np.argmax(ends == self._other)] = UNSURE
        return Part(self._coloured(energies, random), targets)

    def _word(self, clips: Sequence[Clip], random: np.random.Generator) -> Part:
        """Often spliced from two clips of it, or a splice alone would tell babble from words."""
        first = clips[int(random.integers(len(clips)))]
        energies = self._piece(first, 0, 1)
        if random.random() < 0.5:
            alike = [clip for clip in clips if clip.label == first.label]
            second, place = alike[random.integers(len(alike))], random.uniform(0.2, 0.8)
            energies = self._spliced([self._piece(first, 0, place), self._piece(second, place, 1)])
        energies = self._paced(energies, random)
        return Part(energies, np.full(len(energies), first.label))

    def _babble(self, clips: Sequence[Clip], random: np.random.Generator) -> Part:
        """It starts and ends as words do. No piece goes on with the word of the one before."""
        count, pieces, before = min(int(random.geometric(0.3)), 8), [], None
        for place in range(count):
            clip = clips[int(random.integers(len(clips)))]
            backwards = count == 1 or clip.label == before or random.random() < 0.25
            size = 1.0 if count == 1 else random.uniform(0.25, 0.65)
            start = 0 if place == 0 else 1 - size
            start = random.uniform(0, 1 - size) if 0 < place < count - 1 else start
            start = 1 - size - start if backwards else start
            piece = self._piece(clip, start, start + size)[:: -1 if backwards else 1]
            pieces.append(self._louder(self._shifted(piece, random), 4, random))
            before = None if backwards else clip.label
        return self._background(self._paced(self._spliced(pieces), random))

    def _noise(self, clips: Sequence[Clip], random: np.random.Generator) -> Part:
        """A click, a burst or a beep."""
        rate = self._features.settings.sample_rate
        times = np.arange(int(rate * np.exp(random.uniform(-3.5, 0)))) / rate
        if random.random() < 0.5:
            samples = random.standard_normal(len(times))
        else:
            phases = 2 * np.pi * np.exp(random.uniform(4.5, 8)) * times
            samples = np.sin(phases + random.choice([0, 3]) * np.sin(phases))
        samples *= np.exp(-times * random.choice([0, 5, 30]))
        energies = self._features.energies(torch.from_numpy(samples).float()).numpy()
        energies = self._coloured(energies, random, depth=3)
        return self._background(self._scaled(energies, 1 / (self._power(energies).max() + _TINY)))

    def _in_a_room(self, part: Part, peak: float, random: np.random.Generator) -> Part:
        """With a steady noise 20 to 60 dB below `peak`, or else with digital silence."""
        if random.random() < 0.2:
            return part
        noise = white_noise(self._features, len(part.energies), random)
        noise = self._coloured(noise, random, depth=3)
        gain = peak * 10 ** -random.uniform(2, 6) / self._power(noise).mean()
        return part._replace(energies=part.energies + self._scaled(noise, gain))

    def _pause(self, seconds: float) -> Part:
        return self._background(np.zeros((self._count(seconds), self._bands), np.float32))

    def _background(self, energies: np.ndarray) -> Part:
        return Part(energies, np.full(len(energies), self._other))

    def _piece(self, clip: Clip, start: float, stop: float) -> np.ndarray:
        """Between two shares of its sound, with the peak at 1."""
        sound = clip.energies[clip.sound]
        first = min(int(start * len(sound)), len(sound) - 1)
        return self._scaled(sound[first : max(round(stop * len(sound)), first + 1)], 1 / clip.peak)

    def _spliced(self, pieces: Sequence[np.ndarray]) -> np.ndarray:
        """Each fades into the next."""
        whole = pieces[0]
        for piece in pieces[1:]:
            count = min(self._fade, len(whole), len(piece))
            rising = np.arange(1, count + 1, dtype=np.float32)[:, None] / (count + 1)
            old, new = whole[-count:], piece[:count]
            if self._waveform:
                shared = old * (1 - rising) + new * rising
            else:  # Spectra glide into each other in the logarithm.
                shared = (old + _TINY) ** (1 - rising) * (new + _TINY) ** rising
            whole = np.concatenate([whole[:-count], shared, piece[count:]])
        return whole

    def _paced(self, energies: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self._waveform:
            return energies
        return stretched(energies, round(len(energies) * random.uniform(0.8, 1.25)))

    def _shifted(self, energies: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Often moved along the bands, which makes vowels that the clips do not have."""
        if self._waveform or random.random() < 0.7:
            return energies
        bands = energies.shape[1]
        places = (np.arange(bands) * random.uniform(0.75, 1.3)).round().astype(np.int64)
        return energies.take(places, axis=1, mode="clip")

    def _coloured(
        self, energies: np.ndarray, random: np.random.Generator, depth: float = 1
    ) -> np.ndarray:
        """As through another microphone: a smooth curve of some decibels over the bands."""
        if self._waveform:
            return energies
        return energies * np.exp(depth * random.standard_normal(4, np.float32) @ self._curves)

    def _louder(
        self, energies: np.ndarray, decibels: float, random: np.random.Generator
    ) -> np.ndarray:
        return self._scaled(energies, 10 ** (random.uniform(-decibels, decibels) / 10))

    def _scaled(self, energies: np.ndarray, power: float) -> np.ndarray:
        return energies * np.float32(power**0.5 if self._waveform else power)

    def _power(self, energies: np.ndarray) -> np.ndarray:
        """For each block."""
        power = (np.square(energies) if self._waveform else energies).mean(1)
        return np.add.reduceat(power, np.arange(0, len(power), self._block)) / self._block

    def _count(self, seconds: float) -> int:
        return max(round(seconds * self._rate), 1)

    @cached_property
    def _curves(self) -> np.ndarray:
        orders = np.arange(1, 5)[:, None]
        angles = orders * np.linspace(0, np.pi, self._bands)
        return (0.7 * np.cos(angles) / orders**0.5).astype(np.float32)


def _joined(parts: Sequence[Part]) -> Part:
    return Part(*map(np.concatenate, zip(*parts, strict=True)))
