"""Fills in the API pages. It reads the package's source, so it needs no build and no PyTorch."""

import functools
import re
from pathlib import Path

import griffe

Kind = griffe.ParameterKind
ITEM = re.compile(r"(?m)^- `([\w.]+)`$")
STARS = {Kind.var_positional: "*", Kind.var_keyword: "**"}


@functools.cache
def package() -> griffe.Module:
    folder = Path(__file__).parents[2] / "python"
    return griffe.load(
        "feedline", search_paths=[folder], allow_inspection=False, resolve_aliases=True
    )


def type_of(annotation: griffe.Expr | str) -> str:
    """Spells out an alias for some choices, and PyTorch's names, which may look like Feedline's."""
    if not isinstance(annotation, griffe.Expr):
        return annotation
    if not isinstance(annotation, griffe.ExprName):
        return "".join(map(type_of, annotation.iterate(flat=True)))
    module, _, path = annotation.canonical_path.partition(".")
    if module == "feedline" and package()[path].is_attribute:
        value = str(package()[path].value)
        return value if value.startswith("Literal[") else annotation.name
    is_bare = not isinstance(annotation.parent, griffe.ExprName)
    return annotation.canonical_path if module == "torch" and is_bare else annotation.name


def argument(parameter: griffe.Parameter) -> str:
    text = STARS.get(parameter.kind, "") + parameter.name
    if parameter.annotation:
        text += f": {type_of(parameter.annotation)}"
    if parameter.default and parameter.kind not in STARS:
        text += f" = {parameter.default}"
    return text


def arguments(parameters: griffe.Parameters) -> str:
    """Those that start with an underscore are Feedline's own."""
    words, kind = [], None
    for each in parameters:
        if each.name == "self" or each.name.startswith("_"):
            continue
        if kind is Kind.positional_only and each.kind is not kind:
            words.append("/")
        if each.kind is Kind.keyword_only and kind not in (each.kind, Kind.var_positional):
            words.append("*")
        words.append(argument(each))
        kind = each.kind
    return ", ".join(words)


def entry(item: re.Match[str]) -> str:
    name = item[1]
    found = package()[name.partition(".")[2]]
    if found.is_class:
        taken = arguments(found.parameters)
        kind, signature = "class", f"({taken})" if taken else ""
    elif found.is_function:
        kind = "method" if found.parent.is_class else "function"
        signature = f"({arguments(found.parameters)}) -> {found.returns}"
    else:
        kind, signature = "property", ""
    docstring = found.docstring.value if found.docstring else ""
    return f"````{{py:{kind}}} {name}{signature}\n\n{docstring}\n````\n"


def fill_in(markdown: str) -> str:
    """A list item that is a name, such as `fl.ops.resize`, becomes its signature and docstring."""
    return ITEM.sub(entry, markdown)
