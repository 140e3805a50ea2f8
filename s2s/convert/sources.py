"""Where a pretrained model's files are: a Hugging Face folder, and the JSON documents in it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.errors import S2SError


@dataclass(frozen=True)
class Document:
    """A JSON object, whose values are checked as they are read. null is the same as absent."""

    name: str
    values: Mapping[str, Any]

    def get[T](self, key: str, default: T) -> T:
        """A value of the default's type."""
        value: Any = self.values.get(key)
        if value is None:
            return default
        if type(value) is type(default) or (type(value), type(default)) == (int, float):
            return value
        raise self.refusal(key, f"it must be of type {type(default).__name__}")

    def size(self, key: str, default: int) -> int:
        if (value := self.get(key, default)) < 1:
            raise self.refusal(key, "it must be 1 or more")
        return value

    def sizes(self, key: str, default: list[int]) -> list[int]:
        values = self.get(key, default)
        if not (values and all(type(value) is int and value > 0 for value in values)):
            raise self.refusal(key, "it must be a list of numbers from 1")
        return values

    def choice[T](self, key: str, default: str, table: Mapping[str, T]) -> T:
        if (value := self.get(key, default)) not in table:
            raise self.refusal(key, f"s2s supports {', '.join(table)}")
        return table[value]

    def require(self, **supported: Any) -> None:
        """Refuse any of these keys that has another value."""
        for key, value in supported.items():
            if self.values.get(key) not in (None, value):
                only = (
                    "does not support it" if value is None else f"supports {json.dumps(value)} only"
                )
                raise self.refusal(key, f"s2s {only}")

    def refusal(self, key: str, reason: str) -> S2SError:
        value = json.dumps(self.values.get(key))
        shown = value if len(value) <= 60 else f"{value[:60]}..."
        return S2SError(f"{self.name}: cannot import {key}={shown}: {reason}")


class Source:
    """A model's files by name. It notes those that are used, which make up the identity."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.revision: str | None = None
        self.used: dict[str, Path] = {}

    def fetch(self, name: str) -> Path | None:
        return self.folder / name if (self.folder / name).is_file() else None

    def find(self, name: str) -> Path | None:
        if path := self.fetch(name):
            self.used[name] = path
        return path

    def path(self, name: str) -> Path:
        if not (path := self.find(name)):
            raise S2SError(f"{self.name}: has no {name}")
        return path

    def document(self, *names: str) -> Document:
        """The first of these files that there is, or else an empty document."""
        name = next(filter(self.find, names), names[0])
        if name not in self.used:
            return Document(f"{self.name}/{name}", {})
        try:
            values = json.loads(self.used[name].read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise S2SError(f"{self.name}/{name}: not valid JSON ({error})") from None
        if not isinstance(values, dict):
            raise S2SError(f"{self.name}/{name}: not a JSON object")
        return Document(f"{self.name}/{name}", values)

    def licence(self) -> str | None:
        """From the header of the model card."""
        card = self.fetch("README.md")
        return _licence(card.read_text("utf-8-sig", errors="replace")) if card else None


def _licence(card: str) -> str | None:
    import yaml

    header = card.partition("\n---")[0]
    try:
        found = yaml.safe_load(header).get("license") if header.startswith("---") else None
    except (yaml.YAMLError, AttributeError, RecursionError):
        return None
    names = found if isinstance(found, list) else [found]
    return ", ".join(name for name in names if isinstance(name, str)) or None
