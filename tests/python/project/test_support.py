"""The suite's own tools: its tiers, and the end of the programs that it starts."""

import signal

import pytest
import tiers
from pipelines import start_program

STARTER = """
    import sys, time
    from children import Program
    source = "import os, time; os.fork() or print('forked', flush=True); time.sleep(120)"
    with Program([sys.executable, "-c", source]):
        print("started", flush=True)
        time.sleep(120)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_program_and_its_children_end_with_the_test_that_started_them(stop):
    with start_program(STARTER) as starter:
        lines = starter.stdout.readline() + starter.stdout.readline()
        assert "started" in lines and "forked" in lines
        starter.send_signal(stop)
        starter.communicate(timeout=60)  # they all hold its output open
    assert starter.returncode == -stop


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import torch\n", True),
        ("from feedline.torch import DataLoader\n", True),
        ("from stock_datasets import picture\n", True),
        ("def test():\n    import torch\n", False),
        ('PROGRAM = """\nimport torch\n"""\n', False),
    ],
)
def test_only_a_files_own_imports_choose_its_tier(tmp_path, source, expected):
    (tmp_path / "test_a.py").write_text(f'"""A docstring."""\n{source}')
    assert tiers.imports_a_framework(tmp_path / "test_a.py") == expected
