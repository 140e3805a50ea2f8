import lzma
from pathlib import Path
from xml.etree import ElementTree

import pytest

from s2s.errors import S2SError
from s2s.stages.prepare import prepare
from s2s.store.shards import read_table

TMX = """<tmx version="1.4"><header srclang="EN-US"/><body>
<tu><tuv xml:lang="de"><seg>Ja &amp; nein</seg></tuv><tuv xml:lang="fr"><seg>Oui ou non</seg></tuv>
<tuv xml:lang="en-us"><seg><bpt>&lt;b></bpt>Yes<ept>&lt;/b></ept> &amp; <hi>no</hi></seg></tuv></tu>
<tu><tuv lang="en-US"><seg>Alone</seg></tuv></tu>
</body></tmx>"""


def read(*paths, columns=("source", "target"), **options):
    table = read_table(prepare("translate", test=paths, **options), "test", columns)
    return [tuple(row.values()) for row in table.to_pylist()]


def write(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tmx(encoding, caplog):
    path = write("a.tmx", TMX, encoding)
    assert read(path, columns=("source", "target", "source_lang", "target_lang")) == [
        ("Yes & no", "Ja & nein", "en_US", "de"),
        ("Yes & no", "Oui ou non", "en_US", "fr"),
    ]
    assert "skipped for lacking the source or the target language: 1" in caplog.text
    assert read(path, langs="fr-en") == [("Oui ou non", "Yes & no")]


@pytest.mark.parametrize(
    "doctype",
    [
        '[<!ENTITY a "ha"><!ENTITY word "&a;&a;&a;&a;">]',
        '[<!ENTITY word SYSTEM "private.txt">]',
        'SYSTEM "private.dtd"',
    ],
)
def test_entities_are_refused_and_never_followed(doctype):
    write("private.txt", "hush"), write("private.dtd", '<!ENTITY word "hush">')
    path = write("a.tmx", f"<!DOCTYPE tmx {doctype}>\n" + TMX.replace("nein", "&word;"))
    with pytest.raises(S2SError, match=r"a\.tmx:\d: the entity &\w+; is not read"):
        read(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tmx", TMX.replace("&amp; nein", "& nein"), "a.tmx:2: not well-formed"),
        ("a.tmx", TMX[:-10], "a.tmx:5: not well-formed"),
        ("a.tmx", TMX.replace(' xml:lang="fr"', ""), "a.tmx:2: each <tuv> needs"),
        ("a.tmx", '<?xml version="1.0" encoding="Shift_JIS"?><tmx/>', "save it as UTF-8"),
        ("a.tmx", "<tmx>" + "<hi>" * 200, "nested beyond"),
        ("a.xml", TMX, "starts with <tmx>.*--format"),
    ],
)
def test_bad_xml(name, text, message):
    with pytest.raises(S2SError, match=message):
        read(write(name, text))


def test_wmt_xml_joins_the_first_reference_by_id():
    text = """<dataset><collection><doc id="d" domain="news">
    <src lang="en"><p><seg id="1">one</seg><seg id="2">two</seg></p></src>
    <hyp lang="de"><seg id="1">?</seg><seg id="2">?</seg></hyp>
    <ref lang="de" translator="B"><seg id="1">ein</seg><seg id="2">zwo</seg></ref>
    <ref lang="de" translator="A"><seg id="2">zwei</seg><seg id="1">eins</seg></ref>
    </doc></collection></dataset>"""
    assert read(write("a.xml", text), columns=("source", "target", "domain")) == [
        ("one", "eins", "news"),
        ("two", "zwei", "news"),
    ]
    with pytest.raises(S2SError, match="segment '2' is not in both"):
        read(write("a.xml", text.replace('<seg id="2">zwei</seg>', "")))


def test_sgml_is_joined_by_document_and_id():
    source = (
        '<DOC docid="a"><seg id=1>S&P < 5</seg></DOC>\n<doc docid="b">\n<seg id="1"> x\ny </seg>'
    )
    target = """<doc sysid="A" docid="b"><seg id="1">X Y</seg></doc>
    <doc sysid="A" docid="a"><seg id="1">S&amp;P &lt; 5</seg></doc>
    <doc sysid="B" docid="a"><seg id="1">another</seg></doc>"""
    files = write("a-src.en.sgm", source), write("a-ref.de.sgm", target)
    assert read(*files) == [("S&P < 5", "S&P < 5"), ("x y", "X Y")]
    write(files[1], target.replace('docid="b"', 'docid="c"'))
    with pytest.raises(S2SError, match=r"a-src\.en\.sgm:3: segment '1' of document 'b'"):
        read(*files)
    write(files[1], target.replace("X Y</seg>", "X Y"))
    with pytest.raises(S2SError, match=r"a-ref\.de\.sgm:1: the <seg> is never closed"):
        read(*files)


def test_real_sgml_equals_its_plain_text(data):
    folder = data / "wmt14"
    plain = read(folder / "newstest2014.en.xz", folder / "newstest2014.de.xz")
    assert read(*sorted(folder.glob("*.sgm.xz")), langs="en-de") == plain
    assert len(plain) == 3003


def test_real_xml_agrees_with_a_plain_parse(data):
    path = data / "formats/tmx/test-match-stat-en-ca.tmx"
    units = ElementTree.parse(path).iter("tu")
    assert read(path) == [tuple(seg.text or "" for seg in unit.iter("seg")) for unit in units]
    path = data / "formats/wmt_xml/sample-src-ref.xml.xz"
    root = ElementTree.fromstring(lzma.decompress(path.read_bytes()))
    sides = (
        [seg.text for seg in root.iterfind(f"doc[ref]/{side}//seg")] for side in ("src", "ref")
    )
    assert read(path) == list(zip(*sides, strict=True))
