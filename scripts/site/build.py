"""Builds the manual's site in build/site, with Sphinx. A warning fails it.

The pages are plain Markdown, so Sphinx gets a copy of docs/ with what only a site needs: the
navigation, the API's docstrings, and a page for each file outside docs/ that is linked to.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import api_pages
from sphinx.cmd.build import main as sphinx

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DOCS, COPY, SITE = ROOT / "docs", ROOT / "build/site-source", ROOT / "build/site"
# Code is matched too, so that what looks like a link inside it is passed over.
LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?P<anchor>#[^)]*)?\)")
FETCH = re.compile(r'<(?:link[^>]* href|\w+[^>]* src)="((?:https?:)?//[^"]*)"')
LANGUAGES = {".c": "c", ".h": "c", ".py": "python", ".pyi": "python", ".sh": "sh", ".yml": "yaml"}


def place_of(path: Path) -> Path:
    """Where the copy has that file or folder of the repository."""
    if path.is_relative_to(DOCS):
        return COPY / path.relative_to(DOCS)
    # Many servers hide a name that starts with a dot, and Sphinx skips a folder _sources.
    name = "/".join(part.lstrip("._") for part in path.relative_to(ROOT).parts)
    return COPY / f"repository/{name.removesuffix('.md')}.md"


def navigation(home: str) -> str:
    """The home page's sections, each with the pages that it links to."""
    trees = ""
    for section in home.split("\n## "):
        caption = f":caption: {section.splitlines()[0]}" if trees else "\nHome <self>"
        pages = "\n".join(link["path"] for link in LINK.finditer(section) if link["path"])
        trees += f"\n```{{toctree}}\n:hidden:\n{caption}\n\n{pages}\n```\n"
    return trees


def listing(path: Path) -> str:
    """A page that shows a source file, or the names in a folder."""
    head = f"---\norphan: true\nnosearch: true\n---\n# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.name != "__pycache__")
        return head + "".join(f"- `{name}`\n" for name in names)
    return f"{head}````{LANGUAGES.get(path.suffix, '')}\n{path.read_text()}````\n"


def copy_page(source: Path) -> None:
    """Also copies the files outside docs/ that it leads to."""
    place = place_of(source)
    place.parent.mkdir(parents=True, exist_ok=True)
    place.touch()  # as links may lead back to it

    def within_site(link: re.Match[str]) -> str:
        path = link["path"] and (source.parent / link["path"]).resolve()
        if not path or not path.exists():  # code, or a broken link, which Sphinx reports
            return link[0]
        if not place_of(path).exists():
            copy_page(path)
        return f"]({os.path.relpath(place_of(path), place.parent)}{link['anchor'] or ''})"

    text = LINK.sub(within_site, source.read_text()) if source.suffix == ".md" else listing(source)
    if source == DOCS / "index.md":
        text += navigation(text)
    elif source.parent == DOCS / "reference/api":
        text = api_pages.fill_in(text)
    elif source.suffix == ".md" and not source.is_relative_to(DOCS):
        text = f"---\norphan: true\n---\n{text}"
    place.write_text(text)


def main() -> None:
    for folder in (COPY, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(DOCS, COPY)
    for page in DOCS.rglob("*.md"):
        copy_page(page)
    options = ["--quiet", "--fail-on-warning", "--conf-dir", HERE, "--doctree-dir", COPY / ".cache"]
    if status := sphinx(list(map(str, [*options, COPY, SITE]))):
        sys.exit(status)
    for page in SITE.rglob("*.html"):
        if urls := FETCH.findall(page.read_text()):
            sys.exit(f"{page} fetches from another host: {', '.join(urls)}")
    print(f"The manual is at {(SITE / 'index.html').as_uri()}")


if __name__ == "__main__":
    main()
