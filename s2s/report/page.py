"""One self-contained HTML page, from builders that escape every plain string.

>>> element("p", "1 < 2 ", element("b", "always"), class_="note")
'<p class="note">1 &lt; 2 <b>always</b></p>'
"""

import base64
import hashlib
import html
from collections.abc import Collection, Iterable, Sequence

from s2s.messages import printable


class Html(str):
    """Markup that is already safe. Any other string is text, and so is `Html + str`."""


Content = str | int | float | Iterable["Content"] | None

_STYLE = """
:root { color-scheme: light dark; --text: #1c2128; --muted: #59636e; --page: #fff;
  --panel: #f6f8fa; --line: #d1d9e0; --accent: #0969da; --good: #116329; --bad: #b3121f;
  --good-fill: #d2f5dc; --bad-fill: #ffdcd9; }
@media (prefers-color-scheme: dark) {
  :root { --text: #e6edf3; --muted: #9aa5b1; --page: #0d1117; --panel: #161c24; --line: #363e48;
    --accent: #58a6ff; --good: #6fdd8b; --bad: #ff9a92; --good-fill: #12361f; --bad-fill: #4d1a1c; }
}
body { max-width: 72rem; margin: 0 auto; padding: 1.5rem; color: var(--text);
  background: var(--page); font: 15px/1.5 system-ui, sans-serif; }
h1 { font-size: 1.6rem; margin: 0 0 1rem; }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem; }
h3 { font-size: 1rem; margin: 1.25rem 0 .5rem; }
h1, h2, h3, p, li, code { overflow-wrap: anywhere; }
code { font: 13px ui-monospace, monospace; }
summary { cursor: pointer; margin: .5rem 0; }
.scroll { overflow-x: auto; margin: .5rem 0 1rem; }
table { border-collapse: collapse; }
th, td { padding: .3rem .75rem; border-bottom: 1px solid var(--line); text-align: start;
  vertical-align: top; unicode-bidi: isolate; }
thead th { color: var(--muted); font-weight: 600; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.muted { color: var(--muted); }
.good { color: var(--good); }
.bad { color: var(--bad); }
"""


def markup(*content: Content) -> Html:
    """`content` joined: `Html` as it is, other text escaped, lists flattened, None left out."""
    return Html("".join(map(_render, content)))


def element(tag: str, *content: Content, **attributes: str | float | bool | None) -> Html:
    """`class_` is written class and `stroke_width` stroke-width. None and False are left out.

    The tag and the attributes' names are the program's own; only values may come from users.
    """
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{"" if value is True else _escape(str(value))}"'
        for name, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{tag}{written}>" + f"{markup(*content)}</{tag}>" * (tag != "img"))


def table(
    header: Sequence[Content], rows: Iterable[Sequence[Content]], right: Collection[int] = ()
) -> Html:
    """A table that scrolls sideways when it is too wide. The columns in `right` hold numbers."""

    def line(tag: str, cells: Sequence[Content]) -> Html:
        classes = ["number" if index in right else None for index in range(len(cells))]
        pairs = zip(cells, classes, strict=True)
        return element("tr", (element(tag, cell, class_=name) for cell, name in pairs))

    head = element("thead", line("th", header)) if header else None
    body = element("tbody", (line("td", row) for row in rows))
    return element("div", element("table", head, body), class_="scroll")


def page(title: str, body: Content, style: str = "", media: bool = False) -> str:
    """A whole document, headed by `title`. `style` is more CSS, and never holds users' text.

    Its policy allows the one style sheet and nothing else: no script, request or `style` attribute.
    With `media`, it also allows the pictures and sounds that the page itself holds.
    """
    sheet = _STYLE + style
    digest = base64.b64encode(hashlib.sha256(sheet.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    policy += "; img-src data:; media-src data:" * media
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="generator" content="s2s">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{element('title', title)}\n<style>{sheet}</style>\n</head>\n"
        f"{element('body', element('h1', title), body)}\n</html>\n"
    )


def _render(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, Iterable) and not isinstance(content, str):
        return "".join(map(_render, content))
    return "" if content is None else _escape(str(content))


def _escape(text: str) -> str:
    return html.escape(printable(text, keep="\t\n"))
