"""A pytest plugin that splits the tests into the tiers of `make test` and `make test-all`.

A test is in the tier `frameworks` if it has that mark, or if its file imports a framework at the
top. All others are in the tier `quick`.
"""

import collections
import functools
import importlib.util
import re
from pathlib import Path

import pytest
from frameworks import FRAMEWORKS

SUPPORT = Path(__file__).parent
TOP_IMPORT = re.compile(r"^(?:import|from) (?:feedline\.(?=torch|ray))?(\w+)", re.MULTILINE)
LONG_STRING = re.compile(r'""".*?"""', re.DOTALL)  # which may hold another program's imports
LACKS_A_TOOL = re.compile(r"could not import|is not installed")


@functools.cache
def imports_a_framework(path):
    imported = TOP_IMPORT.findall(LONG_STRING.sub("", path.read_text()))
    helpers = filter(Path.exists, (SUPPORT / f"{name}.py" for name in imported))
    return not FRAMEWORKS.isdisjoint(imported) or any(map(imports_a_framework, helpers))


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=["quick", "frameworks", "all"],
        default="all" if importlib.util.find_spec("torch") else "quick",
        help="which tests to run (default: all, or quick where PyTorch is not installed)",
    )
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail a test that would skip because a program or a package is not installed",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "frameworks: needs a package of the extra test-all")


def pytest_report_header(config):
    return f"tier: {config.option.tier}"


def pytest_ignore_collect(collection_path, config):
    if config.option.tier == "quick" and collection_path.match("test_*.py"):
        return imports_a_framework(collection_path) or None


def pytest_collection_modifyitems(config, items):
    chosen, others = [], []
    for item in items:
        is_quick = not (item.get_closest_marker("frameworks") or imports_a_framework(item.path))
        tier = "quick" if is_quick else "frameworks"
        (chosen if config.option.tier in (tier, "all") else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def _refuse_a_skip(report, config):
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and config.option.require_tools and LACKS_A_TOOL.search(_reason(report)):
        report.outcome, report.longrepr = "failed", _reason(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_a_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_a_skip((yield), collector.config)


def pytest_terminal_summary(terminalreporter):
    """Gives each reason once, where pytest would repeat it for every test of a fixture."""
    reasons = collections.Counter(map(_reason, terminalreporter.stats.get("skipped", [])))
    for reason, count in reasons.items():
        terminalreporter.line(f"{count} skipped: {reason}", yellow=True)
