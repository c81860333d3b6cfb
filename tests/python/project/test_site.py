"""What `make docs` adds to the Markdown. CI's stage `docs` builds the real site."""

import ast
import re
import runpy
import shutil
import subprocess
import sys

import public_names
import pytest
from manual import ROOT

pytestmark = pytest.mark.frameworks  # the tier that has Sphinx


def build(root, files):
    shutil.copytree(ROOT / "scripts/site", root / "scripts/site")
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, root / "scripts/site/build.py"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_api_pages_show_every_argument_and_docstring():
    fill_in = runpy.run_path(str(ROOT / "scripts/site/api_pages.py"))["fill_in"]
    for name, (docstring, arguments, _) in public_names.describe().items():
        heading, _, body = fill_in(f"- `{name}`").partition("\n")
        signature = heading.partition(name)[2] or "()"
        shown = ast.parse(f"def f{signature}: ...").body[0].args
        names = {each.arg for each in ast.walk(shown) if isinstance(each, ast.arg)}
        assert names >= set(arguments), name
        assert body.split()[:-1] == docstring.split(), name


def test_a_link_to_a_file_outside_docs_leads_to_a_page(tmp_path):
    files = {
        "docs/index.md": "# Home\n\n[Notes](../NOTES.md#a-part)\n",
        "NOTES.md": "# Notes\n\n## A part\n\n[Back](docs/index.md) [Code](examples/a.py)\n",
        "examples/a.py": "marker = table[0](name)\n",
    }
    assert build(tmp_path, files).stderr == ""
    page = tmp_path / "build/site/index.html"
    for text in ("Notes", "Code"):
        link = re.search(rf'href="([^"#]*)[^"]*"><span[^>]*>{text}<', page.read_text())
        page = page.parent / link[1]
    assert page.suffix == ".html" and "marker" in page.read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[A](absent.md)", "absent.md"), ("![A](https://host.invalid/a.png)", "another host")],
)
def test_a_broken_link_or_a_remote_image_fails_the_build(tmp_path, text, cause):
    result = build(tmp_path, {"docs/index.md": f"# Home\n\n## Part\n\n{text}\n"})
    assert result.returncode == 1 and cause in result.stderr
