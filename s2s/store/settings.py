"""Typed settings: the base class, and reading them from a YAML file and `KEY=VALUE` words."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import pydantic

from s2s.errors import S2SError, unknown_name
from s2s.store.artifact import PathLike
from s2s.store.lines import read_lines


def _listed(value: Any) -> Any:
    """On the command line, a list is `a,b` or `[a, b]`."""
    if isinstance(value, str):
        inside = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        return [word.strip() for word in inside.split(",") if word.strip()]
    return [value] if isinstance(value, int) else value


Listed = pydantic.BeforeValidator(_listed)
Sizes = Annotated[tuple[pydantic.PositiveInt, ...], Listed]


class Settings(pydantic.BaseModel):
    """Each field has a docstring, and unknown keys are refused."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,  # Or a default of 0 and a given 0.0 would hash apart.
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`, whose keys the user wrote after `prefix`."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name("setting", prefix + key, (prefix + k for k in cls.model_fields))
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"{prefix}{key}={first['input']}: " for key in first["loc"][:1])
            raise S2SError(place + first["msg"].removeprefix("Value error, ")) from None


def read_settings(file: PathLike | None, words: Sequence[str] = ()) -> dict[str, Any]:
    """Values by dotted key, with the words over the file.

    >>> read_settings(None, ["model.heads=8"])
    {'model.heads': '8'}
    """
    values = {}
    if file is not None:
        import yaml

        try:
            document = yaml.safe_load("\n".join(read_lines(file))) or {}
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{file}:{mark.line + 1}" if mark else file
            raise S2SError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from None
        if not isinstance(document, dict):
            raise S2SError(f"{file}: expected lines of `key: value`")
        values = flatten(document)
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise S2SError(f"--set {word}: expected KEY=VALUE")
        values[key.strip()] = value.strip()
    return values


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell the keys of sections with dots. Sections do not nest."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[str(key)] = value
    return flat
