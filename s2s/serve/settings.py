"""What a server is told at its start, and the little that a request may choose."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from s2s.errors import S2SError
from s2s.store.settings import Settings

Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=1)]

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class ServeSettings(Settings):
    host: str = "127.0.0.1"
    grpc_port: Port = 8001
    http_port: Port = 8000
    metrics_port: Port = 8002
    """For each of the three, 0 is any free one."""
    token: str | None = Field(None, repr=False)
    """What clients must give as `Authorization: Bearer`."""
    no_token: bool = False
    """Listen beyond loopback without one."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    instances: Count | None = None
    """Processes for each model."""
    front_ends: Count | None = None
    """Processes that speak to clients."""
    max_batch: Count | None = None
    """Chunks, lines or files in a batch."""
    queue_delay: float = Field(0.001, ge=0, le=10)
    """Seconds that work waits for more to join its batch."""
    max_channels: int = Field(4096, ge=1, le=1 << 16)
    """Open sequences, for each model."""
    idle_limit: float = Field(5.0, gt=0)
    """Seconds without a chunk after which a sequence is closed."""
    chunk_size: int = Field(8160, ge=1, le=1 << 18)
    """The most samples in a chunk."""
    max_queue: int = Field(1024, ge=2, le=1 << 16)
    """For each front end: the chunks that may wait, and apart from them the lines or files."""
    max_message_mb: int = Field(32, ge=1, le=2047)
    max_seconds: float = Field(3600.0, gt=0, le=1e9)
    """Of audio, in a sequence or a file."""
    drain_seconds: float = Field(25.0, ge=0)
    """How long open work may go on after a signal."""
    lattices: bool = True
    """Keep in each stream's search what `RAW_LATTICE` needs."""

    @property
    def message_bytes(self) -> int:
        return self.max_message_mb << 20


class Choices(Settings):
    """The options of `decode` that a request may set. None names a file, and each is bounded."""

    target_lang: str | None = Field(None, max_length=32)
    language: str | None = Field(None, max_length=32)
    prompt: str | None = Field(None, max_length=4096)
    prefix: str | None = Field(None, max_length=4096)
    force_prefix: str | None = Field(None, max_length=4096)
    translate: bool | None = None
    times: bool | None = None
    confidence: bool | None = None
    alignments: bool | None = None
    score: bool | None = None
    sample: bool | None = None
    beam: int | None = Field(None, ge=1, le=16)
    n_best: int | None = Field(None, ge=1, le=16)
    max_length: int | None = Field(None, ge=1, le=2048)
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    split_words: bool | None = None
    pairs: bool | None = None
    speaker: str | None = Field(None, max_length=256)
    rate: float | None = None


@dataclass(frozen=True)
class Served:
    name: str
    path: str
    loading: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `load`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of its search."""


def named(given: str) -> tuple[str, str]:
    """The name and the path, from `NAME=MODEL` or `MODEL`.

    >>> named("hf:openai/whisper-base@main")
    ('whisper-base', 'hf:openai/whisper-base@main')
    """
    name, equals, path = given.partition("=")
    if equals and "/" not in name and not Path(given).exists():
        if not _NAME.fullmatch(name):
            raise S2SError(f"{name!r} cannot name a model; use letters, digits and _ . -")
        return name, path
    hub = given.startswith("hf:")
    last = Path(given[3:].partition("@")[0]).name if hub else Path(given).resolve().name
    return "_".join(_NAME.findall(last)) or "model", given
