"""Checks that a folder of src/ includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["base", "data", "storage", "kernels", "codec", "source", "order", "ops", "engine"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]*)/')


def faults(src: Path) -> Iterator[str]:
    for path in sorted(src.rglob("*.[ch]")):
        layer = path.relative_to(src).parts[0]
        if layer not in LAYERS:
            yield f"{path}: {layer} is not among the layers in {Path(__file__).name}"
            continue
        forbidden = {"..", *LAYERS[LAYERS.index(layer) + 1 :]}
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (folder := match[1].split("/")[0]) in forbidden:
                yield f"{path}:{number}: {layer}/ may not include from {folder}/"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).parent.parent / "src")) or None)
