"""Whole programs with workers: how they end, and what their main module does to the fork server.

They use the group directly, which keeps PyTorch's import out of all but one of them.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from children import Program

PRELUDE = """
import multiprocessing, os, re, sys, threading, time
from feedline._workers.group import WorkerGroup

class Job:
    def start(self, worker_id, blocks):
        pass

    def run(self, task):
        return eval(task)

def start_workers():
    return WorkerGroup(Job(), 2, multiprocessing.get_context(sys.argv[1]))

def ask(group, task):
    answers = []
    for worker in group.workers:
        worker.send(task)
        while not worker.has_answer:
            group.wait([worker], None)
        answers.append(worker.take_answer())
    return answers

def jam(group):
    \"\"\"Leaves each worker in a C loop that holds the GIL, with SIGTERM ignored.\"\"\"
    ask(group, "__import__('signal').signal(15, __import__('signal').SIG_IGN)")
    for worker in group.workers:
        worker.send("sum(range(1 << 60))")
"""
THREAD_ON_IMPORT = "threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()\n"
# The start method, and what the main module does when it is imported.
WAYS = {
    "fork": ("fork", ""),
    "server": ("spawn", ""),
    "side by side": ("spawn", THREAD_ON_IMPORT),
}


@pytest.fixture
def start(tmp_path):
    programs = contextlib.ExitStack()

    def start(method, on_import, main):
        script = tmp_path / "program.py"
        body = textwrap.indent(textwrap.dedent(main), "    ")
        script.write_text(f"{PRELUDE}\n{on_import}\nif __name__ == '__main__':\n{body}")
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-u", "-W", "error::ResourceWarning", script, method]
        return programs.enter_context(Program(command, text=True, start_new_session=True, **pipes))

    with programs:
        yield start


def session(program):
    """The running processes that descend from `program`, even if they have lost their parent."""
    pids = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            state, _, _, session_id = (entry / "stat").read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(session_id) == program.pid and state != "Z":
            pids.append(int(entry.name))
    return pids


def survivors(program, expected=()):
    deadline = time.monotonic() + 30
    while (left := set(session(program)) - set(expected)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


def output(program):
    out, err = program.communicate(timeout=120)
    assert (program.returncode, err) == (0, "")
    return out.splitlines()


@pytest.mark.parametrize("way", WAYS)
def test_no_worker_outlives_a_killed_parent(start, way):
    main = """
    group = start_workers()
    jam(group)
    bystander = os.fork()  # it must not keep the workers alive
    if bystander:
        print(bystander)
    time.sleep(3600)
    """
    program = start(*WAYS[way], main)
    bystander = int(program.stdout.readline())
    assert len(session(program)) >= 4
    program.kill()
    assert not survivors(program, [bystander])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_run_uses_no_named_memory_and_starts_again_after_sigkill(start, method):
    on_import = """
import numpy as np
import feedline as fl

class Large:
    rows = fl.SharedList(range(20))

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return np.full(1 << 16, self.rows[row], np.int32)
"""
    main = """
    multiprocessing.set_start_method(sys.argv[1])
    loader = fl.Loader(fl.from_python(Large()).batch(2), threads=2)
    held = list(loader)
    print(sum(batch["value"][:, -1].sum() for batch in held))
    time.sleep(3600)
    """
    for _ in range(2):
        program = start(method, on_import, main)
        assert program.stdout.readline() == "190\n"
        processes = [psutil.Process(pid) for pid in session(program)]
        assert len(processes) >= 3
        used = [each.path for one in processes for each in one.memory_maps() + one.open_files()]
        assert any("feedline" in path and "memfd" in path for path in used)
        assert not [path for path in used if path.startswith(("/dev/shm", "/SYSV"))]
        os.killpg(program.pid, signal.SIGKILL)
        assert not survivors(program)


@pytest.mark.parametrize("way", WAYS)
def test_a_program_ends_cleanly_with_stuck_workers_in_a_global(start, way):
    program = start(*WAYS[way], "group = start_workers()\njam(group)\nprint('done')")
    assert output(program) == ["done"]
    assert not survivors(program)


@pytest.mark.parametrize("way", WAYS)
def test_workers_count_as_daemons_and_run_their_finalizers(start, way):
    main = """
    group = start_workers()
    print(*ask(group, "multiprocessing.current_process().daemon"))
    ask(group, "multiprocessing.util.Finalize(None, os.write, (1, b'end '), exitpriority=0) and 0")
    group.close()
    """
    assert output(start(*WAYS[way], main)) == ["True True", "end end "]


def test_the_fork_server_imports_once_for_all_passes(start):
    main = """
    for _ in range(3):
        print(len(set(ask(start_workers(), "os.getpid()"))))
    print("torch" in sys.modules, *ask(start_workers(), "'torch' in sys.modules"))
    """
    on_import = """
import logging, numpy
print(__name__)
logging.basicConfig(filename=__file__ + ".log")
seeded = numpy.random.default_rng(1), numpy.random.RandomState(1)
first, second = seeded
"""
    lines = output(start("spawn", on_import, main))
    assert lines == ["__main__", "__mp_main__", "2", "2", "2", "False False False"]


@pytest.mark.parametrize(
    ("on_import", "reason"),
    [
        (THREAD_ON_IMPORT, "started a thread"),
        ("fd = os.open(__file__, os.O_RDONLY)", "program.py open"),
        ("import numpy\nrng = numpy.random.default_rng()", "generator __main__.rng"),
    ],
)
def test_an_import_that_makes_forks_unsafe_starts_workers_side_by_side(start, on_import, reason):
    main = """
    for _ in range(2):
        group = start_workers()
        print(group.how, ask(group, "os.getppid()") == [os.getpid()] * 2)
    """
    first, second = output(start("forkserver", on_import, main))
    assert first == second
    assert first.startswith("started side by side, because an import")
    assert first.endswith(f"{reason} True")


def test_a_module_that_is_edited_and_reloaded_reaches_the_workers(start):
    main = """
    import importlib, pathlib
    source = pathlib.Path(__file__).with_name("edited.py")
    source.write_text("class Job:\\n start = lambda *_: None\\n run = lambda *_: 'old'")
    import edited
    for _ in range(2):
        Job = edited.Job
        print(*ask(start_workers(), None))
        source.write_text(source.read_text().replace("old", "newer"))
        importlib.reload(edited)
    """
    assert output(start("spawn", "", main)) == ["old old", "newer newer"]


@pytest.mark.parametrize("way", ["server", "side by side"])
def test_workers_start_after_an_interrupted_start(start, way):
    interrupt_once = """
if __name__ != "__main__" and not os.path.exists(__file__ + ".interrupted"):
    os.mkdir(__file__ + ".interrupted")
    time.sleep(0.2)  # lets the parent send its request
    os.kill(os.getppid(), 2)
    time.sleep(0.2)
"""
    main = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        start_workers()
        time.sleep(60)
    except KeyboardInterrupt:
        print(ask(start_workers(), "1"))
    """
    method, on_import = WAYS[way]
    assert output(start(method, on_import + interrupt_once, main)) == ["[1, 1]"]


def test_a_killed_fork_server_is_replaced(start):
    main = """
    first = start_workers()
    supervisor = ask(first, "os.getppid()")[0]
    server = int(open_text(f"/proc/{supervisor}/stat").rpartition(")")[2].split()[1])
    os.kill(server, 9)
    os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
    print(ask(start_workers(), "1"), ask(first, "2"))
    """
    on_import = "from pathlib import Path\nopen_text = lambda path: Path(path).read_text()"
    assert output(start("spawn", on_import, main)) == ["[1, 1] [2, 2]"]


def test_a_script_without_the_main_guard_is_told_so(start):
    program = start("spawn", "start_workers()", "pass")
    assert "if __name__ == '__main__':" in program.communicate(timeout=120)[1]
    assert program.returncode == 1
    assert not survivors(program)


@pytest.mark.frameworks
def test_ctrl_c_interrupts_a_dataloader_whose_workers_are_stuck(start):
    main = """
    import signal
    from feedline.torch import DataLoader

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN

    class Stuck:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            os.write(1, b"stuck\\n")
            return sum(range(1 << 60))

    loader = DataLoader(Stuck(), num_workers=1, persistent_workers=True)
    try:
        list(loader)
    except KeyboardInterrupt:
        print("interrupted")
    """
    program = start("fork", "", main)
    assert program.stdout.readline() == "stuck\n"
    os.killpg(program.pid, signal.SIGINT)
    assert output(program) == ["interrupted"]
    assert not survivors(program)
