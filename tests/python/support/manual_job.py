"""Runs pages of the manual for test_docs.py, each in a fork, so that PyTorch is imported once.

A line of input is JSON: a page, a folder and an environment. The answer is a line with an exit
status. What the page prints goes to the file `log` beside its folder.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import types
import warnings
from pathlib import Path

from c_library import library
from frameworks import optional
from manual import ROOT, examples

PATIENCE_SECONDS = 170


def run_python(page, example):
    code = compile("\n" * example.line + example.code, str(page), "exec")
    if named := re.match(r"# (\w+\.py)\n", example.code):
        Path(named[1]).write_text(example.code)
    if not example.reason_not_to_run:
        exec(code, vars(sys.modules["__main__"]))


def run_shell(_, example):
    flags = "-n" if example.reason_not_to_run else "-ex"
    script = f'feedline() {{ "{sys.executable}" -m feedline "$@"; }}\n{example.program}'
    subprocess.run(["bash", "-o", "pipefail", flags, "-c", script], check=True)


def run_c(page, example):
    if named := re.match(r"/\* (\w+\.c) \*/\n", example.code):
        Path(named[1]).write_text(example.code)
    has_main = "int main(" in example.code
    main = "" if has_main else "int main(void) { return 0; }\n"
    Path("main.c").write_text(f'#line {example.line + 1} "{page}"\n{example.code}{main}')
    command = [*os.environ.get("CC", "cc").split(), "-std=c11", "-Wall", "-Wextra", "-Werror"]
    command += [f"-I{ROOT}/include"]
    if page.name == "CONTRIBUTING.md":  # its examples are parts of the library
        command += [f"-I{ROOT}/src", "-D_GNU_SOURCE"]
    subprocess.run([*command, "main.c", *library(), "-o", "main"], check=True)
    if has_main and not example.reason_not_to_run:
        subprocess.run(["./main"], check=True)


def run_page(page, folder, environment):
    os.chdir(folder)
    with open("../log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["__main__"] = types.ModuleType("__main__")
    warnings.filterwarnings("error", module="__main__")  # Feedline's notices point there
    runners = {"python": run_python, "sh": run_shell, "c": run_c}
    for example in examples(Path(page)):
        print(f"---- {page}:{example.line}", flush=True)
        runners[example.language](Path(page), example)


optional("torchvision")
for line in sys.stdin:
    child = multiprocessing.get_context("fork").Process(target=run_page, args=json.loads(line))
    child.start()
    child.join(PATIENCE_SECONDS)
    child.kill()
    child.join()
    print(child.exitcode, flush=True)
