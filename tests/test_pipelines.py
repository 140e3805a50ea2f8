import gzip
import hashlib
import io
import lzma
import os
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from recipes import STAGES, make, pairs, write_corpus

# Stands in for s2s where only the rules are under test. Like s2s, it names by identity.
STAND_IN = """\
[[ "$*" == *fail* ]] && exit 2
folder=$S2S_WORK/$1-$({ echo "$@"; cat; } | cksum | tr -d ' ')
mkdir -p "$folder" && touch "$folder/manifest.json" && echo "$folder"
"""


@pytest.fixture
def corpus():
    return write_corpus()


class Mirror(SimpleHTTPRequestHandler):
    """Under /patchy/, it takes ranges, and breaks off any whole file after 100 bytes."""

    def do_GET(self):
        if not self.path.startswith("/patchy/"):
            return super().do_GET()
        content = Path(self.directory, self.path.removeprefix("/patchy/")).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        return self.wfile.write(content[start:] if start else content[:100])


@pytest.fixture
def mirror():
    """A server for the folder `corpus`."""
    handler = partial(Mirror, directory=Path("corpus").resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"URL=http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_recipe_reaches_a_score(corpus):
    settings = (corpus, "MODEL=transformer-tiny", "MINUTES=", "TRAIN_OPTIONS=--max-steps 4")
    assert make(*settings)[0] == STAGES
    assert "tok:13a" in Path("work/score.out").read_text()
    make(*settings, "--question")
    assert make(*settings, "SCORE_OPTIONS=--min bleu=101", code=2)[0] == ["score"]


def test_only_what_follows_a_change_is_redone(corpus):
    Path("stand-in").write_text(STAND_IN)
    settings = [corpus, "S2S=bash stand-in"]
    assert make(*settings, "tokenize")[0] == STAGES[:2]
    assert make(*settings)[0] == STAGES[2:]
    for change, first in [
        ("BEAM=2", "decode"),
        ("TRAIN_OPTIONS=--set 'name=a, (b) #c'", "train"),
        ("VOCAB_SIZE=100", "tokenize"),
    ]:
        settings.append(change)
        assert make(*settings)[0] == STAGES[STAGES.index(first) :]
        assert make(*settings)[0] == []

    for _ in range(2):
        assert make(*settings, "BEAM=fail", code=2)[0] == ["decode"]
    assert make(*settings)[0] == ["decode", "score"]
    shutil.rmtree(Path("work/average.out").read_text().strip())
    assert make(*settings)[0] == STAGES[3:]
    Path("corpus/val.de.gz").touch()
    assert make(*settings)[0] == STAGES


def test_the_branches_share_the_recipes_stages(corpus):
    Path("stand-in").write_text(STAND_IN)
    Path("mono.de").touch()
    settings = [corpus, "S2S=bash stand-in"]
    make(*settings)
    assert make(*settings, "distill")[0] == ["decode", *STAGES]
    assert make(*settings, "distill", "STUDENT_VOCAB_SIZE=90")[0] == STAGES[1:]
    assert "needs MONO=FILE" in make(*settings, "backtranslate", code=2)[1]
    settings += ["backtranslate", "MONO=mono.de"]
    assert make(*settings)[0] == [*STAGES[:5], *STAGES]
    assert make(*settings)[0] == []
    Path("mono.de").touch()
    assert make(*settings)[0] == make(*settings, "REVERSE=mine")[0] == ["decode", *STAGES]


def test_a_missing_file_is_named():
    assert "nowhere/train.en.gz: no such file" in make("DATA=nowhere", code=2)[1]


def test_a_download_with_the_wrong_checksum_is_not_kept(corpus, mirror):
    assert "train.en.gz: its checksum is not" in make(mirror, code=2)[1]
    assert list(Path("work/data").iterdir()) == []


def test_downloads_are_checked_after_decompression(data, mirror):
    Path("corpus").mkdir()
    for path in (data / "multi30k").glob("*.gz"):
        recompressed = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=1)
        Path("corpus", path.name).write_bytes(recompressed)
    make(mirror, "download")
    make(mirror, "download", "TGT=fr")
    assert len(list(Path("work/data").iterdir())) == 9
    make(mirror, "download", "--question")


wmt14 = partial(make, recipe="wmt14")
NOISE = {
    "copy": (b"Vino elaborado con una rigurosa uva.", b"Vino elaborado con una rigurosa uva."),
    "wrong language": (b"The staff was friendly.", b"The parking is close to the hostel."),
    "not UTF-8": (b"Greetings.", b"Gr\xfc\xdfe."),
}


def archive(name, members):
    with tarfile.open(f"corpus/{name}", "w:gz", compresslevel=1) as tar:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def plain(stem, pairs):
    sides = zip(("en", "de"), zip(*pairs, strict=True), strict=True)
    return {f"{stem}.{lang}": b"\n".join(lines) + b"\n" for lang, lines in sides}


def wmt14_archives(pairs, source_sgml, reference_sgml):
    """The five archives in `corpus`, and the setting for their checksums, of all three kinds."""
    Path("corpus").mkdir()
    archive("de-en.tgz", plain("europarl-v7.de-en", pairs[20::2]))
    crawl = [*NOISE.values(), *pairs[21::2]]
    archive("training-parallel-commoncrawl.tgz", plain("commoncrawl.de-en", crawl))
    # As many carriage returns on each side, so that counting lines would not show a shift.
    news = [(b"One,\rtwo.", b"Eins, zwei."), (b"Three, four.\r", b"Drei,\rvier.\r")]
    archive("training-parallel-nc-v9.tgz", plain("training/news-commentary-v9.de-en", news))
    archive("dev.tgz", plain("dev/newstest2013", pairs[:20]))
    test = {"src.en": source_sgml, "ref.de": reference_sgml}
    test |= {"src.de": reference_sgml, "ref.en": source_sgml}
    archive("test-full.tgz", {f"test-full/newstest2014-deen-{k}.sgm": v for k, v in test.items()})
    kinds = {"de-en.tgz": "sha1", "test-full.tgz": "md5"}
    with Path("checksums").open("w") as file:
        for path in Path("corpus").iterdir():
            digest = hashlib.new(kinds.get(path.name, "sha256"), path.read_bytes())
            print(f"{digest.hexdigest()}  {path.name}", file=file)
    return "CHECKSUMS=checksums"


@pytest.fixture
def archives():
    made_up = [(b"Page %d." % number, b"Seite %d." % number) for number in range(60)]
    sgml = b'<doc docid="a">\n<seg id="1">%s</seg>\n</doc>\n'
    return wmt14_archives(made_up, sgml % b"Yes.", sgml % b"Ja.")


def test_wmt14_from_a_server_to_a_dataset(data, mirror):
    def read(name):
        return lzma.decompress((data / f"{name}.xz").read_bytes())

    sides = [read(f"wmt_en_de_10k/train.{lang}").split(b"\n")[:-1] for lang in ("en", "de")]
    sgml = [read(f"wmt14/newstest2014-deen-{side}.sgm") for side in ("src.en", "ref.de")]
    settings = [mirror, wmt14_archives(list(zip(*sides, strict=True)), *sgml), "prepare"]
    assert wmt14(*settings)[0] == ["prepare"]
    wmt14(*settings, "--question")
    train = pairs("prepare", "train")
    assert 9900 < len(train) < 9980
    assert {("One, two.", "Eins, zwei."), ("Three, four.", "Drei, vier.")} < set(train)
    test = pairs("prepare", "test")
    assert (len(pairs("prepare", "valid")), len(test)) == (20, 3003)
    assert test[0][0] == "Gutach: Increased safety for pedestrians"
    dropped = Path("work/text/filtered/commoncrawl.de-en.dropped.tsv").read_bytes().split(b"\n")
    for number, (reason, sides) in enumerate(NOISE.items(), 1):
        assert dropped[number - 1].split(b"\t") == [b"%d" % number, reason.encode(), *sides]


def test_wmt14_turned_round_and_unfiltered_from_another_folder(archives):
    Path("stand-in").write_text(STAND_IN)
    assert wmt14("DATA=corpus", "S2S=bash stand-in")[0] == STAGES
    shutil.copytree("corpus", "older")
    archive("training-parallel-commoncrawl.tgz", plain("commoncrawl.de-en", [NOISE["copy"]]))
    shutil.copy("corpus/training-parallel-commoncrawl.tgz", "older")
    os.utime("older/training-parallel-commoncrawl.tgz", (1e9, 1e9))
    wmt14("DATA=older", "SRC=de", "TGT=en", "FILTER=no", "prepare")
    copy = tuple(side.decode() for side in NOISE["copy"])
    assert {copy, ("Eins, zwei.", "One,\rtwo.")} < set(pairs("prepare", "train"))
    assert pairs("prepare", "test") == [("Ja.", "Yes.")]
    assert "en and de" in wmt14("DATA=older", "TGT=fr", code=2)[1]


def test_wmt14_refuses_sides_of_unequal_length(archives):
    archive("de-en.tgz", {"europarl-v7.de-en.en": b"a\nb\n", "europarl-v7.de-en.de": b"a\n"})
    for _ in range(2):
        assert "europarl-v7.de-en.de: ends at line 1" in wmt14("DATA=corpus", code=2)[1]


def test_a_missing_or_wrong_download_moves_on_to_the_next_mirror(archives, mirror):
    url = mirror.removeprefix("URL=")
    Path("corpus/wrong").write_text("<html>")
    urls = f"dev.tgz_urls={url}/missing {url}/wrong {url}/dev.tgz"
    messages = wmt14(archives, urls, "work/data/dev.tgz")[1]
    assert "404" in messages
    assert "wrong: its checksum is not" in messages
    assert Path("work/data/dev.tgz").read_bytes() == Path("corpus/dev.tgz").read_bytes()


@pytest.mark.parametrize(("spoilt", "folder"), [(False, "/patchy"), (False, ""), (True, "/patchy")])
def test_an_interrupted_download_is_continued_or_else_begun_again(archives, mirror, spoilt, folder):
    file, partial_file = Path("work/data/dev.tgz"), Path("work/data/dev.tgz.partial")
    assert "no mirror gave it" in wmt14(archives, f"{mirror}/patchy", file, code=2)[1]
    assert (file.exists(), partial_file.stat().st_size) == (False, 100)
    if spoilt:
        partial_file.write_bytes(bytes(100))
        assert "checksum is not" in wmt14(archives, mirror + folder, file, code=2)[1]
    wmt14(archives, mirror + folder, file)
    assert file.read_bytes() == Path("corpus/dev.tgz").read_bytes()


def test_ptb_downloads_match_their_checksums(data, mirror):
    Path("corpus").mkdir()
    for path in (data / "ptb").glob("*.xz"):
        Path("corpus", path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    make(mirror, "download", recipe="ptb")
    assert len(list(Path("work/data").iterdir())) == 3


def test_ptb_shares_its_tokens_between_both_models():
    Path("stand-in").write_text(STAND_IN)
    Path("corpus").mkdir()
    for name in ("train.txt.xz", "valid.txt", "test.txt.gz"):
        Path(f"corpus/ptb.{name}").touch()
    settings = ["DATA=corpus", "S2S=bash stand-in"]
    assert make(*settings, recipe="ptb")[0] == [stage for stage in STAGES if stage != "average"]
    assert make(*settings, "ngram", recipe="ptb")[0] == ["train", "decode", "score"]
    make(*settings, "all", "ngram", "--question", recipe="ptb")


@pytest.mark.parametrize("recipe", ["sst2", "resume_ner"])
def test_labelled_text_is_downloaded_and_checked(data, mirror, recipe):
    Path("stand-in").write_text(STAND_IN)
    Path("corpus").mkdir()
    for path in (data / recipe).glob("*.xz"):
        Path("corpus", path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    settings, stages = [mirror, "S2S=bash stand-in"], [it for it in STAGES if it != "average"]
    assert make(*settings, recipe=recipe)[0] == stages
    assert make(*settings, "PRETRAINED=hf:a/b", recipe=recipe)[0] == stages[1:]
    assert "--like hf:a/b" in Path("work/tokenize.command").read_text()
