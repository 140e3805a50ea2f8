"""Input files, hashed before they are read. Pipes and URLs are copied, to be read again."""

import hashlib
import http.client
import io
import os
import re
import shutil
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

from s2s import __version__
from s2s.errors import S2SError
from s2s.store.artifact import Artifact, PathLike, is_artifact
from s2s.store.lines import DECOMPRESSORS, STDIN, display_name, open_bytes, read_lines
from s2s.store.manifest import MANIFEST, hash_file

URL_TIMEOUT_SECONDS = 60
"""How long a server may stay silent."""

Paths = PathLike | Sequence[PathLike]

_URL = re.compile(r"https?://", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"/(dev|proc/self)/fd/\d+")
_MAX_PATH_BYTES = 4096
_THREADS = 16


@dataclass(frozen=True)
class InputFile:
    name: str
    """What the user called it."""
    path: Path
    """Where its bytes are."""
    sha256: str

    @property
    def plain_name(self) -> Path:
        """The name without a compression suffix. A shell's `<(...)` has none worth keeping."""
        name = Path("pipe" if _DESCRIPTOR.fullmatch(self.name) else self.name)
        return name.with_suffix("") if name.suffix.lower() in DECOMPRESSORS else name

    def lines(self, encoding: str) -> Iterator[str]:
        return read_lines(self.path, encoding, self.name)

    def open(self) -> AbstractContextManager[io.BufferedIOBase]:
        return open_bytes(self.path, self.name)


def list_paths(paths: Paths) -> list[str]:
    """An argument of the Python API that takes one path or several."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in several]


def explain_line_counts(files: Sequence[InputFile], encoding: str) -> str | None:
    """Why files that should match line for line do not, if it is nothing that an editor shows."""
    ends = {}  # The number of each file's last line with text, and of its last line.
    for file in files:
        filled = number = 0
        for number, line in enumerate(file.lines(encoding), 1):
            filled = number if line.strip() else filled
        if number == 1 and "\r" in line.strip():
            return f"the lines of {file.name} must end with LF or CRLF, not CR alone"
        ends[file] = filled, number
    shortest = min(number for _, number in ends.values())
    if max(filled for filled, _ in ends.values()) > shortest:
        return None
    longest = max(files, key=lambda file: ends[file][1])
    return f"{longest.name} has only blank lines after line {shortest}, so remove those"


@contextmanager
def gather_inputs(paths: Sequence[str]) -> Iterator[dict[str, InputFile | Artifact]]:
    """What each of `paths` stands for. Copies last as long as the context, under `$TMPDIR`.

    "-" is stdin, which holds either data or the path that an earlier stage printed.
    """
    distinct = list(dict.fromkeys(paths))
    with tempfile.TemporaryDirectory(prefix="s2s-", ignore_cleanup_errors=True) as folder:
        copies = [(path, Path(folder, str(index))) for index, path in enumerate(distinct)]
        # Side by side, since one writer may feed two pipes. These threads never delay an exit.
        with ThreadPool(_THREADS) as pool:
            found = list(pool.imap(lambda job: _gather(*job), copies))
        yield dict(zip(distinct, found, strict=True))


def _gather(path: str, copy: Path) -> InputFile | Artifact:
    if _URL.match(path):
        return _download(path, copy)
    if not path:
        raise S2SError("a path is empty: an earlier stage failed or printed nothing")
    if path != STDIN:
        if is_artifact(path) or Path(path).name == MANIFEST:
            return Artifact.open(path)
        if Path(path).is_dir():
            raise S2SError(f"{path}: is a folder; name the files in it")
        if not Path(path).exists():
            raise S2SError(f"{path}: no such file")
        if Path(path).is_file():
            return InputFile(path, Path(path), hash_file(Path(path)))
    with io.FileIO(os.dup(0) if path == STDIN else path) as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    if path == STDIN and copy.stat().st_size <= _MAX_PATH_BYTES:
        printed = os.fsdecode(copy.read_bytes()).rstrip("\r\n")
        if not printed:
            raise S2SError("nothing on stdin: an earlier stage failed or printed nothing")
        if os.path.isdir(printed) and is_artifact(printed):  # noqa: PTH112 (any text is safe here)
            return Artifact.open(printed)
    return InputFile(display_name(path), copy, hash_file(copy))


def _download(url: str, copy: Path) -> InputFile:
    # The name is printed and stored, so it leaves out the parts of a URL that hold secrets.
    name = re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)
    digest = hashlib.sha256()
    try:
        request = urllib.request.Request(
            urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]"),
            headers={"User-Agent": f"s2s/{__version__}"},
        )
        with urllib.request.urlopen(request, timeout=URL_TIMEOUT_SECONDS) as response:
            with copy.open("wb") as file:
                while chunk := response.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
            if getattr(response, "length", None):
                raise S2SError(f"{name}: the download was cut short; try again")
    except urllib.error.HTTPError as error:
        raise S2SError(f"{name}: the server answered {error.code} {error.reason}") from error
    except (ValueError, http.client.InvalidURL) as error:
        raise S2SError(f"{name}: not a URL that s2s can fetch; download it first") from error
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise S2SError(f"{name}: the download failed ({reason}); try again") from error
    return InputFile(name, copy, digest.hexdigest())
