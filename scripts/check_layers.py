"""Checks that dependencies run one way.

The folders of src/ have a fixed order, and no cycle may join the folders inside one; its own files
count as one more of them. The media plug-in includes only its own and the public headers, and no
cycle may join its folders either. No cycle of imports may join Python modules, even inside
functions.
"""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

LAYERS = [
    "base",
    "data",
    "local",
    "cache",
    "io",
    "kernels",
    "codec",
    "sources",
    "order",
    "ops",
    "pipeline",
    "engine",
]
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]*)"', re.MULTILINE)
ANY_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]*)', re.MULTILINE)

# A file, and one that it depends on. Both are relative to the root of their tree.
Edge = tuple[Path, Path]


def c_edges(src: Path) -> Iterator[Edge]:
    for path in sorted(src.rglob("*.[ch]")):
        for name in INCLUDE.findall(path.read_text()):
            if not name.startswith("feedline/"):
                yield path.relative_to(src), Path(name)


def nodes_that_run(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def python_edges(package: Path) -> Iterator[Edge]:
    for path in sorted(package.rglob("*.py")):
        for node in nodes_that_run(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = path.parents[node.level - 1] if node.level else package.parent
                stem = base.joinpath(*(node.module or "").split("."))
                targets = [stem / each.name if stem.is_dir() else stem for each in node.names]
            elif isinstance(node, ast.Import):
                targets = [package.parent.joinpath(*each.name.split(".")) for each in node.names]
            else:
                continue
            for target in targets:
                if package in target.parents:
                    file = target / "__init__.py" if target.is_dir() else target.with_suffix(".py")
                    yield path.relative_to(package), file.relative_to(package)


def out_of_order(edges: Iterable[Edge]) -> Iterator[str]:
    for user, used in edges:
        layers = user.parts[0], used.parts[0]
        if ".." in used.parts or not set(layers) <= set(LAYERS):
            yield f"{user} includes {used}; give a path from src/, in one of {', '.join(LAYERS)}"
        elif LAYERS.index(layers[0]) < LAYERS.index(layers[1]):
            yield f"{user} includes {used}, but {layers[0]}/ lies below {layers[1]}/"


def out_of_bounds(plugin: Path, src: Path) -> Iterator[str]:
    for path in sorted(plugin.rglob("*.[ch]")):
        for name in ANY_INCLUDE.findall(path.read_text()):
            if ".." in name or ((src / name).exists() and not (plugin / name).exists()):
                yield f"{path} includes {name}; a plug-in has only its own and the public headers"


def parting(a: Path, b: Path) -> Path:
    """The first folder on the way to file `a` that does not hold `b`; else the folder of `a`."""
    return next((each for each in reversed(a.parents) if each not in b.parents), a.parent / "*")


def cycles(edges: Iterable[Edge], of_folders: bool) -> Iterator[str]:
    graph: dict[Path, dict[Path, Edge]] = defaultdict(dict)
    for user, used in edges:
        ends = (parting(user, used), parting(used, user)) if of_folders else (user, used)
        if ends[0] != ends[1]:
            graph[ends[0]][ends[1]] = user, used
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        steps = (graph[user][used] for used, user in pairwise(error.args[1]))
        yield "a cycle: " + "; ".join(f"{user} uses {used}" for user, used in steps)


if __name__ == "__main__":
    root = Path(__file__).resolve().parent.parent
    includes = list(c_edges(root / "src"))
    imports = python_edges(root / "python" / "feedline")
    faults = [*out_of_order(includes), *cycles(includes, True), *cycles(imports, False)]
    media = root / "plugins" / "media"
    faults += [*out_of_bounds(media, root / "src"), *cycles(c_edges(media), True)]
    sys.exit("\n".join(faults) or None)
