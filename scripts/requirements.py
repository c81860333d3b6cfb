"""Prints what the package and some of its extras require, one a line, for pip or micromamba."""

import argparse
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def of_extra(extra: str) -> Iterator[str]:
    for requirement in EXTRAS[extra]:
        if included := re.fullmatch(r"feedline\[(.*)\]", requirement):
            for name in included[1].split(","):
                yield from of_extra(name)
        else:
            yield requirement


def oldest(requirement: str) -> str:
    """`pillow>=10` gives `pillow==10.0.*`. Without a lower bound, it stays as it is."""
    bound = re.match(r"([\w-]+)>=(\d+)(\.\d+)?(\.\d+)?", requirement)
    return f"{bound[1]}=={bound[2]}{bound[3] or '.0'}{bound[4] or '.*'}" if bound else requirement


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--oldest", action="store_true", help="pin each, and Python, to its bound")
    options = parser.parse_args()
    found = [*PROJECT["dependencies"], *(r for extra in options.extras for r in of_extra(extra))]
    if options.oldest:
        found = list(map(oldest, ["python" + PROJECT["requires-python"], *found]))
    print(*dict.fromkeys(found), sep="\n")


if __name__ == "__main__":
    main()
