"""Usage: rename_symbols.py REPAIRED_WHEEL

Gives every symbol of the wheel's bundled libraries a prefix, in the wheel itself. auditwheel
renames only their files. The dynamic linker looks first in libraries that were loaded with
RTLD_GLOBAL, as decord loads its FFmpeg, and would take their functions in place of the wheel's.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel

PREFIX = "feedline_media_"


def defined_in(library: Path) -> set[str]:
    command = ["nm", "--dynamic", "--defined-only", "--without-symbol-versions", library]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    # An absolute symbol is the name of a version.
    return {name for _, kind, name in rows if kind != "A"}


def main(wheel: Path) -> None:
    with InWheel(wheel, wheel) as root, tempfile.NamedTemporaryFile("w") as names:
        for name in sorted(set().union(*map(defined_in, root.glob("*.libs/*")))):
            print(name, PREFIX + name, file=names, flush=True)
        for library in root.glob("*/*.so*"):
            subprocess.run(
                ["patchelf", "--rename-dynamic-symbols", names.name, library], check=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
