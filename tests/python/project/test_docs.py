"""The manual: its examples run, its links lead somewhere, and it leaves out nothing public."""

import argparse
import ast
import importlib
import inspect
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
import pytest
import servers
from frameworks import FRAMEWORKS
from launching import HERE, QUIET_AND_LOCAL
from manual import PAGES, ROOT

import feedline as fl
from feedline import ops
from feedline._tools import cli

NOT_RUN = [("loader.md", "it needs a GPU."), ("text.md", "it needs a model's folder.")]
WORLD_OF_ONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
ADAPTERS = ["torch", "ray", "lightning", "accelerate", "transformers"]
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
    blocks = [(page.name, block) for page in PAGES for block in manual.blocks(page)]
    reasons = [(name, block.reason_not_to_run) for name, block in blocks]
    assert [pair for pair in reasons if pair[1]] == NOT_RUN
    # Under another name, such as `py` or `bash`, an example would be passed over.
    assert {block.language for _, block in blocks} <= {"python", "sh", "c", "cmake", ""}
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


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for _, path, _ in manual.links(PAGES[0])} == set()


def test_the_files_that_are_named_exist():
    folders = "src|include|bindings|python|tests|benchmarks|examples|scripts|docs"
    named = set(re.findall(rf"`((?:{folders})/[\w/.*-]*)`", MANUAL))
    to_be_written = set(re.findall(r"Write `(\S+)`", MANUAL))
    named |= {f"docs/{name}" for name in re.findall(r"\bdocs/([\w-]+\.md)", source_text())}
    assert [path for path in named - to_be_written if not any(ROOT.glob(path))] == []


# ---- Names


def source_text():
    files = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("python/**/*.py"), *ROOT.glob("include/*/*.h")]
    return "\n".join(path.read_text() for path in files)


def unmentioned(names):
    text = "\n".join(page.read_text() for page in PAGES if page.name != "CONTRIBUTING.md")
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    assert names
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", code))


def public_callables():
    """Functions, classes and the methods of those, by name."""
    found = {name: getattr(fl, name) for name in [*fl.__all__, "open"] if name != "ops"}
    found |= {name: getattr(ops, name) for name in ops.__all__}
    found |= {name: getattr(fl.plugins, name) for name in fl.plugins.__all__}
    for kind in (fl.Dataset, fl.Loader, fl.Contract, fl.CheckReport, fl.DoctorReport):
        found |= {name: value for name, value in vars(kind).items() if not name.startswith("_")}
    return found


def arguments(function):
    if not callable(function) or function in (fl.SampleError, fl.CheckReport, fl.DoctorReport):
        return {}
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self" and not name.startswith("_")
    }


def test_every_public_name_is_mentioned():
    names = set(public_callables())
    for adapter in ADAPTERS:  # they are read, as to import them takes seconds
        path = ROOT / "python/feedline" / adapter
        text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        names |= {f"feedline.{adapter}", *ast.literal_eval(re.search(r"__all__ = (.*)", text)[1])}
    names |= set(re.findall(r"FL_API [^(;#]*\b(fl_\w+)\(", source_text()))
    names |= set(re.findall(r'"(FEEDLINE_\w+)"', source_text()))
    assert unmentioned(names) == []


def test_every_option_is_mentioned():
    options = {
        name
        for function in public_callables().values()
        for name, parameter in arguments(function).items()
        if parameter.default is not parameter.empty
    }
    assert unmentioned(options) == []


def test_every_command_and_flag_is_mentioned():
    names = set()
    for words, (module, _) in cli.COMMANDS.items():
        parser = argparse.ArgumentParser()
        importlib.import_module(f"feedline._tools.cli.{module}").add_arguments(parser)
        names |= {" ".join(["feedline", *words]), *re.findall(r"--[\w-]+", parser.format_usage())}
    assert unmentioned(names) == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_calls_in_the_text_name_real_arguments(page):
    functions, wrong = public_callables(), []
    for name, text in re.findall(r"`(?:fl\.|ops\.|data\.)?(\w+)\(([^`]*)\)`", manual.prose(page)):
        known = arguments(functions.get(name))
        if known and not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            wrong += [
                f"{name}({word}=)" for word in re.findall(r"(\w+)=", text) if word not in known
            ]
    assert wrong == []


# ---- Figures


def test_the_chart_and_the_readme_have_the_figures_of_the_performance_page(tmp_path):
    render = runpy.run_path(str(ROOT / "benchmarks/chart.py"))["render"]
    for path, text in render(ROOT).items():
        assert path.read_text() == text, "run `python benchmarks/chart.py`"

    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "README.md", tmp_path)
    page = (ROOT / "docs/performance.md").read_text()
    changed = re.sub(r"(Feedline, later epochs\W+)[\d,]+", r"\g<1>98,765", page, count=1)
    (tmp_path / "docs/performance.md").write_text(changed)
    assert ["98,765" in text for text in render(tmp_path).values()] == [True, True]
