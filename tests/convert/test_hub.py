"""`hf:NAME`, against a stand-in for the Hub on the loopback interface."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import s2s as api


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        hub, (name, _, rest) = self.server, self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        hub.asked.append(file)
        if name != "us/model":
            status, error = (403, "GatedRepo") if name == "us/gated" else (404, "RepoNotFound")
        elif revision not in ("main", hub.commit):
            status, error = 404, "RevisionNotFound"
        else:
            status, error = (200, "") if (hub.folder / file).is_file() else (404, hub.lacks)
        content = (hub.folder / file).read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """Commands that a test starts use this server, and a client cache of their own."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.commit, server.asked = tiny("t5"), "a" * 40, []
    server.lacks = "EntryNotFound"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "client"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_model_is_kept_updated_and_then_works_offline(s2s, hub, edit, tmp_path):
    (hub.folder / "README.md").write_text("---\nlicense: mit\n---\nA model.")
    (hub.folder / "pytorch_model.bin").touch()
    [path] = s2s("convert", "hf:us/model").stdout.splitlines()
    first = api.inspect(path)
    assert Path(path).is_relative_to(tmp_path / "cache")
    assert first.details["source"] == {
        "name": "hf:us/model",
        "revision": "a" * 40,
        "licence": "mit",
    }
    assert "pytorch_model.bin" not in hub.asked

    hub.commit, hub.asked = "b" * 40, []
    edit(hub.folder / "generation_config.json", num_beams=3)
    warm = s2s("inspect", "--json", stdin="hf:us/model\n", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert first.identity in warm.stdout
    assert not hub.asked
    assert "huggingface_hub" not in warm.stderr
    s2s("convert", "hf:us/model")
    second = api.inspect("hf:us/model")
    assert second.identity != first.identity

    offline = {"HF_HUB_OFFLINE": "1"}
    s2s("convert", "hf:us/model", "-o", "again", env=offline)
    assert api.inspect("again").identity == second.identity
    shutil.rmtree(tmp_path / "client")
    assert "last revision" in s2s("convert", "hf:us/model", "-o", "copy", env=offline).stderr
    assert api.inspect("copy").files == second.files


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("hf:us/other", {}, "no such model"),
        ("hf:us/gated", {}, "is gated"),
        ("hf:us/model@v9", {}, "no revision v9"),
        ("hf:us/a/b c", {}, "not a model's name"),
        ("hf:us/model", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
        ("hf:us/other", {"HF_HUB_ETAG_TIMEOUT": "9999999999"}, "no such model"),
        ("hf:us/model", {"HF_ENDPOINT": "no-scheme://127.0.0.1"}, "(UnsupportedProtocol: "),
    ],
)
def test_a_failure_is_one_line(name, env, message, s2s, hub):
    done = s2s("convert", name, env=env, code=2)
    [line] = done.stderr.splitlines()
    assert message in line
    assert not done.stdout


def test_a_mirror_need_not_say_why_a_file_is_not_found(s2s, hub):
    hub.lacks = ""
    s2s("convert", "hf:us/model", "-o", "model")
    assert api.inspect("model").details["source"]["licence"] is None


def test_an_unsupported_family_is_refused_before_its_weights_are_fetched(s2s, hub, edit):
    edit(hub.folder / "config.json", model_type="mamba")
    assert "is a mamba model" in s2s("convert", "hf:us/model", code=2).stderr
    assert set(filter(None, hub.asked)) == {"config.json"}
