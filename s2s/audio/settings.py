"""The settings of features and of augmentation. This imports no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from s2s.store.settings import Settings

WHISPER_SECONDS = 30
QUIETEST_NOISE = 40
"""In decibels below its clip."""


class FeatureSettings(Settings):
    """How samples become frames. Every network that hears has these among its settings."""

    sample_rate: int = Field(16_000, ge=4000, le=96_000)
    """Audio at any other rate is resampled."""
    features: Literal["log-mel", "mfcc", "spectrogram", "waveform", "whisper"] = "log-mel"
    """A waveform's frames are its samples. Whisper's are log-mel in its own scale, over 30 s."""
    bands: int = Field(80, ge=4, le=256)
    """Mel filters."""
    cepstra: int = Field(40, ge=1)
    """MFCC keeps this many coefficients."""
    window_ms: float = Field(25, ge=5, le=200)
    """The audio that a frame describes."""
    hop_ms: float = Field(10, ge=2, le=100)
    """From one frame to the next."""
    normalize: Literal["utterance", "running", "level", "none"] = "utterance"
    """Each band loses its mean over the utterance or over the last 6 s, or all lose one mean."""

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if self.features == "mfcc" and self.cepstra > self.bands:
            raise ValueError(f"model.cepstra={self.cepstra} is more than model.bands={self.bands}")
        if self.hop_ms > self.window_ms:
            raise ValueError("model.hop_ms is more than model.window_ms, which would skip audio")
        return self

    @property
    def spectral(self) -> bool:
        """Whether frames are bands, of which a network takes any number."""
        return self.features not in ("waveform", "whisper")

    @property
    def hop(self) -> int:
        """In samples, as are the next two."""
        return 1 if self.features == "waveform" else round(self.sample_rate * self.hop_ms / 1000)

    @property
    def window(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def span(self) -> int:
        """The window, with the zeros that fill it out for the Fourier transform."""
        if self.features == "waveform":
            return 1
        return self.window if self.features == "whisper" else 1 << (self.window - 1).bit_length()

    @property
    def frame_size(self) -> int:
        sizes = {"mfcc": self.cepstra, "spectrogram": self.span // 2 + 1, "waveform": 1}
        return sizes.get(self.features, self.bands)


class SpectralSettings(FeatureSettings):
    """Those of a network that takes any number of bands."""

    @model_validator(mode="after")
    def _check_spectral(self) -> Self:
        if not self.spectral:
            raise ValueError(
                f"model.features={self.features} is for imported models; "
                "use log-mel, mfcc or spectrogram"
            )
        return self


class Augmentation(Settings):
    """How training changes a clip each time that it comes."""

    speed: float = Field(0, ge=0, le=0.5)
    """A clip is played as it is, or this share faster or slower, which moves its pitch too."""
    stretch: float = Field(0, ge=0, le=0.5)
    """Its frames are then stretched or squeezed in time, by up to this share."""
    warp: float = Field(0, ge=0, le=0.2)
    """Its bands are moved up or down, each by up to this share of them, as by another voice."""
    noise: float = Field(0, ge=0, le=1)
    """The share of the clips that get coloured noise."""
    noise_snr: float = Field(10, ge=-10, le=QUIETEST_NOISE)
    """The loudest noise is this many decibels below its clip."""
    frequency_masks: int = Field(0, ge=0, le=100)
    """How many runs of bands are hidden in each clip."""
    frequency_mask: float = Field(0.2, gt=0, le=1)
    """The widest run, as a share of the bands."""
    time_masks: float = Field(0, ge=0, le=100)
    """How many stretches of time are hidden, for each second."""
    time_mask: float = Field(0.1, gt=0, le=10)
    """The longest stretch, in seconds. None is over a fifth of its clip."""
    consistency: float = Field(0, ge=0)
    """For CTC, each clip comes twice, and this weighs how far its two results differ (Yao 2025)."""
