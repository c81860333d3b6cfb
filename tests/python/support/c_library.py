"""The C library, for tests that link a program or a shared library of their own."""

import functools
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]


@functools.cache
def library():
    """The objects of the extension's latest build, and the libraries that they need. To compile
    them again would take longer than all the examples."""
    modules = sorted(ROOT.glob("build/*/_core.abi3.so"), key=os.path.getmtime)
    assert modules, "the examples in C need the build that `make test-python` leaves in build/"
    folder = modules[-1].parent / "CMakeFiles/feedline_objects.dir"
    objects = [folder / f"{source.relative_to(ROOT)}.o" for source in ROOT.glob("src/**/*.c")]
    needed = subprocess.run(["ldd", modules[-1]], capture_output=True, text=True, check=True).stdout
    return [*filter(Path.exists, objects), *re.findall(r"=> (/\S+)", needed)]
