"""A model on the Hugging Face Hub, whose files are downloaded as they are asked for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from s2s.convert.sources import Source
from s2s.errors import S2SError

# The client's HTTP library waits in epoll, which overflows past 2**31 milliseconds.
_LONGEST_WAIT = 2_000_000


class Unreachable(S2SError):
    """The Hub gave no answer about a file, and it has not been downloaded before."""


class HubSource(Source):
    """All files come from one commit: the one that the revision names when this is made."""

    def __init__(self, name: str) -> None:
        super().__init__(name, Path())
        for timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            setattr(constants, timeout, min(getattr(constants, timeout), _LONGEST_WAIT))
        self._repository, _, revision = name.partition(":")[2].partition("@")
        self.revision = revision or "main"
        self.folder = self.path("config.json").parent
        self.revision = self.folder.name

    def fetch(self, name: str) -> Path | None:
        try:
            # The client notes what a commit lacks, but asks again, and so would fail offline.
            known = huggingface_hub.try_to_load_from_cache(
                self._repository, name, revision=self.revision
            )
            if self.used and known is huggingface_hub._CACHED_NO_EXIST:
                return None
            with _quiet():
                path = huggingface_hub.hf_hub_download(
                    self._repository, name, revision=self.revision
                )
        except errors.HFValidationError:
            raise S2SError(f"{self.name}: not a model's name, like hf:google-t5/t5-small") from None
        except Exception as error:  # Each release of the client has its own HTTP library.
            if isinstance(error, OSError) and error.errno and error.filename:
                raise
            cached = isinstance(error, errors.LocalEntryNotFoundError)
            cause = (error.__cause__ or error) if cached else error
            # A mirror may not say what it is that it lacks, but it has given us other files.
            if _status(cause) == 404 and (
                self.used or isinstance(cause, errors.EntryNotFoundError)
            ):
                return None
            raise self._explain(cause) from error
        return Path(path)

    def licence(self) -> str | None:
        with suppress(S2SError):
            return super().licence()
        return None

    def _explain(self, error: BaseException) -> S2SError:
        status = _status(error)
        log_in = "log in with `hf auth login` or set HF_TOKEN"
        if isinstance(error, errors.GatedRepoError):
            return S2SError(f"{self.name}: is gated; accept its terms on the Hub, then {log_in}")
        if isinstance(error, errors.RevisionNotFoundError):
            return S2SError(f"{self.name}: the model has no revision {self.revision}")
        if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 404):
            return S2SError(f"{self.name}: no such model on the Hub; if it is private, {log_in}")
        if status == 403:
            return S2SError(f"{self.name}: the Hub refused access (403); check your token's rights")
        if isinstance(error, errors.OfflineModeIsEnabled):
            reason = "HF_HUB_OFFLINE is set"
        elif status:
            reason = f"the Hub answered {status}"
        else:
            detail = str(error).partition("\n")[0]
            reason = f"the Hub cannot be reached ({type(error).__name__}: {detail})"
        return Unreachable(
            f"{self.name}: cannot be downloaded, as {reason}; try again online, or give a folder"
        )


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def _quiet() -> Iterator[None]:
    """The client logs each retry at length, and the error that follows says enough."""
    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)
