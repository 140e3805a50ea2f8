"""A manifest's values as people read them, on a terminal or on a page."""

from collections.abc import Callable
from typing import Any

LISTED_ITEMS = 20


def spelt(value: Any) -> str:
    if value is None or value in ([], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, dict):
        value = [f"{key}: {spelt(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return ", ".join(abridged([spelt(item) for item in value], str))
    return str(value)


def abridged[Item](items: list[Item], as_item: Callable[[str], Item]) -> list[Item]:
    """Both ends of a long list, with a note between them."""
    if len(items) <= LISTED_ITEMS + 1:
        return items
    half = LISTED_ITEMS // 2
    return [*items[:half], as_item(f"({len(items) - 2 * half:,} more with --json)"), *items[-half:]]


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(it, dict) for it in value)


def records_table(records: list[dict[str, Any]]) -> list[list[str]]:
    """A header of every key, then a row for each record."""
    from s2s.store.settings import flatten

    flat = [flatten(record) for record in records]
    header = list(dict.fromkeys(key for record in flat for key in record))
    return [header, *([spelt(record.get(key)) for key in header] for record in flat)]


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
