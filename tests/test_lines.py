from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from s2s.errors import S2SError
from s2s.store import lines
from s2s.store.lines import read_lines


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, database=None)
@given(st.text("a猫\r\n\u2028\ufeff"), st.integers(1, 7), st.sampled_from(["utf-8", "utf-16-le"]))
def test_lines_do_not_depend_on_where_chunks_end(monkeypatch, text, chunk, encoding):
    monkeypatch.setattr(lines, "_CHUNK_BYTES", chunk)
    Path("a").write_bytes(text.encode(encoding))
    *ended, last = text.removeprefix("\ufeff").split("\n")
    expected = [line.removesuffix("\r") for line in ended] + [last] * bool(last)
    assert list(read_lines("a", encoding)) == expected


@pytest.mark.parametrize("chunk", [3, 1000])
@pytest.mark.parametrize("ending", [b"\xff\nlast\n", "猫".encode()[:2]])
def test_bad_bytes_are_placed_by_line(monkeypatch, chunk, ending):
    monkeypatch.setattr(lines, "_CHUNK_BYTES", chunk)
    Path("a").write_bytes("é\n".encode() * 40 + ending)
    with pytest.raises(S2SError, match="a:41: not valid utf-8"):
        list(read_lines("a"))


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 10)
    Path("a").write_text("short\n" + "x" * 11)
    with pytest.raises(S2SError, match="a:2: the line is longer than the limit of 10"):
        list(read_lines("a"))
