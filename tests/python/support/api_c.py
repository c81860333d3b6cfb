"""Describes the public C API: the headers, and the operations that they take by name."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from feedline import _core

ROOT = Path(__file__).resolve().parents[3]
COMPILER = os.environ.get("CC", "cc").split()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def tidy(code: str) -> str:
    return re.sub(r"(?<=[(\[{*]) | (?=[)\]},])", "", " ".join(code.split()))


def without_parameter_names(declaration: str) -> str:
    """In the headers every parameter has a name. That of a function's pointer is in brackets."""
    declaration = re.sub(r"\(\*\w+\)", "(*)", declaration)
    return tidy(re.sub(r"(?<=[\w*]) ?(?<![\w(])(?<!, )\w+(?=[,)\[])", "", declaration))


def members_of(body: str) -> Iterator[tuple[str, str]]:
    for declaration in map(tidy, body.split(";")[:-1]):
        if pointer := re.search(r"\(\*(\w+)\)", declaration):
            yield pointer[1], without_parameter_names(declaration)
            continue
        kind, names = re.fullmatch(
            r"([\w *]*[ *])(\w+(?:\[\w+\])?(?:, \w+)*)", declaration
        ).groups()
        for name, size in re.findall(r"(\w+)(\[\w+\])?", names):
            yield name, kind.strip() + size


def evaluate(expressions: list[str], include: Path) -> list[str]:
    """Sizes and offsets are the same on all 64-bit Linux."""
    prints = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "probe.c"), Path(folder, "probe")
        head = "#include <feedline/plugin.h>\n#include <stdio.h>\n"
        source.write_text(f"{head}int main(void) {{\n{prints}}}\n")
        output_of(*COMPILER, "-I", include, source, "-o", program)
        return output_of(program).split()


def headers(include: Path) -> dict[str, str]:
    text = "\n".join(path.read_text() for path in sorted(include.glob("feedline/*.h")))
    text = re.sub(r"/\*.*?\*/|\\\n|#ifdef __cplusplus.*?#endif", " ", text, flags=re.DOTALL)
    text = re.sub(r"#ifndef ARROW_C_DATA_INTERFACE.*?#endif", "", text, flags=re.DOTALL)  # Arrow's
    macros = {name: tidy(form) for name, form in re.findall(r"#define (FL_\w+)(.*)", text)}
    del macros["FL_API"]
    record = {}  # what is between @ signs is left to the compiler
    for statement in re.findall(r"(?:[^;{]|\{.*?\})+", re.sub(r"#.*", "", text), re.DOTALL):
        statement = tidy(statement)
        if found := re.fullmatch(r"FL_API (.*?)(fl_\w+)(\(.*)", statement):
            record[f"function {found[2]}"] = found[1] + without_parameter_names(found[3])
        elif found := re.fullmatch(r"typedef (.*?\(\*(fl_\w+)\).*)", statement):
            record[f"callback {found[2]}"] = without_parameter_names(found[1])
        elif found := re.fullmatch(r"typedef struct (\w+) \1", statement):
            record[f"handle {found[1]}"] = "opaque"
        elif found := re.fullmatch(r"typedef enum (\w+) \{(.*)\} \1", statement):
            for name in re.findall(r"(?:^|, )(\w+)", found[2]):
                record[f"enum {found[1]}.{name}"] = f"@{name}@"
        elif found := re.fullmatch(r"typedef struct (\w+) \{(.*)\} \1", statement):
            name, members = found[1], dict(members_of(found[2]))
            grows = ", may grow" if next(iter(members)) == "size" else ""
            record[f"struct {name}"] = f"@sizeof({name})@ bytes{grows}"
            defaults = []
            if (initializer := f"{name.upper()}_INIT") in macros:
                defaults = macros[initializer][1:-1].split(", ")
                macros[initializer] = f"the defaults of {name}"
            for member, kind in members.items():
                default = f" = {defaults.pop(0)}" if defaults else ""
                record[f"struct {name}.{member}"] = (
                    f"at @offsetof({name}, {member})@, {kind}{default}"
                )
        elif statement:
            raise ValueError(f"cannot record this declaration: {statement}")
    record |= {f"macro {name}": form for name, form in macros.items()}
    expressions = re.findall(r"@(.*?)@", "".join(record.values()))
    values = dict(zip(expressions, evaluate(expressions, include), strict=True))
    return {key: re.sub(r"@(.*?)@", lambda m: values[m[1]], form) for key, form in record.items()}


def operations() -> dict[str, str]:
    """What fl_dataset_map() takes. Names that start with an underscore are private."""
    return {
        f"op {name}{suffix}": "exists"
        for kind, name, parameters, _ in _core.registered()
        if kind == "op" and not name.startswith("_")
        for suffix in ("", *(f".{each}" for each in parameters))
    }


def describe(root: Path = ROOT) -> dict[str, str]:
    return headers(root / "include") | operations()
