"""The manual's pages, and the examples and links in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")


class Example(NamedTuple):
    language: str
    line: int  # of its fence, counted from 1
    code: str

    @property
    def reason_not_to_run(self):
        found = re.match(r"(?:#|/\*) Not run in CI: (.+)", self.code)
        return found and found[1]

    @property
    def commands(self):
        """A shell block's calls of `feedline`, with any variables that are set for them."""
        lines = self.code.replace("\\\n", "").splitlines()
        return [line for line in lines if re.match(r"(\w+=\S* +)*(python -m )?feedline\b", line)]

    @property
    def program(self):
        """What the test takes of it, which may be nothing."""
        if self.language == "sh":
            return "\n".join(self.commands)
        return self.code if self.language in ("python", "c") else ""


def blocks(page):
    text = page.read_text()
    return [
        Example(found[2], text.count("\n", 0, found.start()) + 1, textwrap.dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


def examples(page):
    return [block for block in blocks(page) if block.program]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """Those that GitHub gives the headings."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        name = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        repeats = sum(bool(re.fullmatch(rf"{name}(-\d+)?", other)) for other in found)
        found.append(f"{name}-{repeats}" if name in found else name)
    return found


def links(page):
    """The relative ones, each as its text, its file and its anchor."""
    for link in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor
