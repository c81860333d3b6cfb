"""The manual: its examples run, its links lead somewhere, and it leaves out nothing public."""

import argparse
import importlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import hub_layouts
import hub_server
import manual
import manual_data
import public_names
import pytest
import servers
from frameworks import FRAMEWORKS
from launching import HERE, QUIET_AND_LOCAL
from manual import PAGES, ROOT
from public_names import API_PAGES

from feedline._tools import cli

NOT_RUN = ["it needs a GPU.", "it needs a model's folder."]
WORLD_OF_ONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
PUBLIC = public_names.describe()
MANUAL = "\n".join(page.read_text() for page in PAGES)


def name_of(page):
    return str(page.relative_to(ROOT))


# ---- Examples


@pytest.fixture(scope="module")
def run_page(request, ray_folder, tmp_path_factory):
    """Gives the exit status of a page's examples, and what they printed."""
    data = manual_data.write(tmp_path_factory.mktemp("manual"))
    shared = os.environ | QUIET_AND_LOCAL
    if servers.MINIO:
        minio = request.getfixturevalue("minio")
        manual_data.upload(data, minio.make_bucket("bucket"))
        shared |= servers.environment_for(minio.url)
    hub = hub_server.Hub()
    hub_layouts.publish_for_manual(hub, data)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def run(page):
        # Ray and torch.distributed stay on loopback, s3:// leads to MinIO, and hf:// to `hub`.
        for example in manual.examples(page):
            urls = re.findall(r"\b(?!s3:|hf:)\w+://\S*", example.program)
            assert example.reason_not_to_run or not urls, f"line {example.line} would call {urls}"
            if "s3://" in example.program and not servers.MINIO:
                pytest.skip(servers.NO_MINIO)
        home = tmp_path_factory.mktemp("page")
        folder = shutil.copytree(data, home / "work")
        environment = shared | {"HOME": str(home), "FEEDLINE_CACHE_DIR": str(home / "cache")}
        if any("hf://" in example.program for example in manual.examples(page)):
            environment |= dict.fromkeys(hub_server.UNSET, "") | hub.environment(home / "hf")
        if "init_process_group" in page.read_text():
            environment |= WORLD_OF_ONE
        print(json.dumps([str(page), str(folder), environment]), file=job.stdin, flush=True)
        return int(job.stdout.readline()), (home / "log").read_text()

    command = [sys.executable, HERE / "manual_job.py"]
    with hub, subprocess.Popen(command, env=shared, **pipes) as job:
        yield run


def with_its_tier(page):
    words = {word for each in manual.examples(page) for word in re.findall(r"\w+", each.program)}
    return pytest.param(page, marks=pytest.mark.frameworks if words & FRAMEWORKS else ())


@pytest.mark.parametrize(
    "page", list(map(with_its_tier, filter(manual.examples, PAGES))), ids=name_of
)
def test_the_examples_run(run_page, page):
    status, output = run_page(page)
    assert status == 0, output[-6000:]
    assert output.count(f"---- {page}:") == len(manual.examples(page)), output[-6000:]


@pytest.mark.parametrize(
    ("language", "code", "cause"),
    [
        ("python", "import feedline as fl\nfl.image_folder('absent')", "absent"),
        ("python", "# Not run in CI: it needs a GPU.\nfor", "SyntaxError"),
        ("sh", "feedline absent\nfeedline --version", "there is no command"),
        ("c", "int main(void) { return 3; }", "exit status 3"),
        ("c", "int fl_absent(void);\nint f(void) { return fl_absent(); }", "fl_absent"),
    ],
)
def test_a_broken_example_fails(run_page, tmp_path, language, code, cause):
    (tmp_path / "page.md").write_text(f"1. Text\n\n```{language}\n{code}\n```\n")
    status, output = run_page(tmp_path / "page.md")
    assert status == 1 and cause in output


def test_few_examples_are_left_out():
    blocks = [block for page in PAGES for block in manual.blocks(page)]
    assert sorted(filter(None, (block.reason_not_to_run for block in blocks))) == NOT_RUN
    # Under another name, such as `py` or `bash`, an example would be passed over.
    assert {block.language for block in blocks} <= {"python", "sh", "c", "cmake", ""}
    assert len(blocks) * 2 == MANUAL.count("```")


# ---- Links


@pytest.mark.parametrize("page", PAGES + sorted(ROOT.glob("benchmarks/**/README.md")), ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        link
        for link, path, anchor in manual.links(page)
        if not path.exists() or (anchor and anchor not in manual.anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_the_home_page_and_that_to_every_page():
    readme, home = ROOT / "README.md", ROOT / "docs/index.md"
    assert home in {path for _, path, _ in manual.links(readme)}
    assert set(PAGES) - {path for _, path, _ in manual.links(home)} == {readme, home}


def test_the_files_that_are_named_exist():
    folders = "src|include|bindings|python|tests|benchmarks|examples|scripts|docs"
    named = set(re.findall(rf"`((?:{folders})/[\w/.*-]*)`", MANUAL))
    to_be_written = set(re.findall(r"Write `(\S+)`", MANUAL))
    named |= {f"docs/{name}" for name in re.findall(r"\bdocs/([\w/-]+\.md)", all_code())}
    assert [path for path in named - to_be_written if not any(ROOT.glob(path))] == []


# ---- Names


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def source_text():
    return text_of("src/**/*.[ch]", "python/**/*.py", "include/*/*.h")


def all_code():
    others = ["plugins", "examples", "benchmarks", "scripts", "tests"]
    patterns = [f"{folder}/**/*.{suffix}" for folder in others for suffix in ("[ch]", "py", "sh")]
    return source_text() + text_of(*patterns)


def unmentioned(names):
    text = "\n".join(page.read_text() for page in PAGES if page.name != "CONTRIBUTING.md")
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    assert names
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", code))


def called(name):
    return [each for whole, each in PUBLIC.items() if f".{whole}".endswith(f".{name}")]


def test_every_public_name_is_on_one_api_page():
    listed = [name for page in API_PAGES for name in public_names.listed(page)]
    assert sorted(listed) == sorted(PUBLIC)


def test_every_public_name_has_a_docstring():
    assert [name for name, each in PUBLIC.items() if not each.docstring] == []


@pytest.mark.parametrize("page", API_PAGES, ids=name_of)
def test_every_option_is_explained(page):
    """By its docstring, by the one that this refers to, or at the top of the page."""
    unexplained = []
    for name in public_names.listed(page):
        docstring, arguments, _ = PUBLIC[name]
        text = docstring + page.read_text().partition("\n## ")[0]
        for other in re.findall(r"\b[Aa]s\s+(?:in\s+|for\s+)?`([\w.]+)`", docstring):
            text += "".join(each.docstring for each in called(other))
        words = re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", text)))
        unexplained += [
            f"{name}({word}=)"
            for word, is_optional in arguments.items()
            if is_optional and word not in words
        ]
    assert unexplained == []


def test_every_c_function_and_variable_is_mentioned():
    names = set(re.findall(r"FL_API [^(;#]*\b(fl_\w+)\(", source_text()))
    names |= set(re.findall(r'"(FEEDLINE_\w+)"', source_text()))
    assert unmentioned(names) == []


def test_every_command_and_flag_is_mentioned():
    names = set()
    for words, (module, _) in cli.COMMANDS.items():
        parser = argparse.ArgumentParser()
        importlib.import_module(f"feedline._tools.cli.{module}").add_arguments(parser)
        names |= {" ".join(["feedline", *words]), *re.findall(r"--[\w-]+", parser.format_usage())}
    assert unmentioned(names) == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_calls_in_the_text_name_real_arguments(page):
    wrong = []
    for name, text in re.findall(r"`(?:fl\.|ops\.|data\.)?(\w+)\(([^`]*)\)`", manual.prose(page)):
        known = {word for each in called(name) for word in each.arguments}
        if known and not any(each.takes_any for each in called(name)):
            wrong += [
                f"{name}({word}=)" for word in re.findall(r"(\w+)=", text) if word not in known
            ]
    assert wrong == []


def test_a_step_is_never_a_transform():
    """It is one batch on each rank. This finds the phrases in which it cannot mean that."""
    text = "\n".join([*map(manual.prose, PAGES), *(each.docstring for each in PUBLIC.values())])
    kinds = "Python|native|random|geometric|image|decoding|preprocessing|augmentation|`map`"
    pattern = (
        rf"(?i)(?<!\w)(?:{kinds})\s+steps?\b|\bsteps?\s+(?:in|of)\s+(?:`map|(?:a|the)\s+pipeline)"
    )
    assert re.findall(pattern, text) == []


# ---- Figures


def test_the_chart_and_the_readme_have_the_figures_of_the_performance_page():
    chart = runpy.run_path(str(ROOT / "benchmarks/chart.py"))
    page = (ROOT / "docs/performance.md").read_text()
    rows = chart["read_rows"](page)
    drawn = (ROOT / "docs/gains.svg").read_text()
    assert drawn == chart["draw"](rows), "run `python benchmarks/chart.py`"
    assert all(f"{row.gain:.1f}×" in drawn and f"{row.gain:.1f}×" in page for row in rows)

    gains = re.findall(r"[\d.]+×", (ROOT / "README.md").read_text())
    assert gains and set(gains) <= set(re.findall(r"[\d.]+×", page))
