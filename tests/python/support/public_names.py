"""The public Python names as users write them, each with its docstring and its arguments."""

import ast
import inspect
import pkgutil
import re
from typing import NamedTuple

from manual import ROOT

import feedline as fl

PACKAGE = ROOT / "python/feedline"
API_PAGES = sorted(ROOT.glob("docs/reference/api/*.md"))
# Only their frameworks use these.
HOOKS = ("feedline.transformers.Trainer.", "feedline.lightning.Loader.")


class Public(NamedTuple):
    docstring: str
    arguments: dict[str, bool]  # whether each is optional
    takes_any: bool  # as **options


def listed(page):
    return re.findall(r"(?m)^- `([\w.]+)`$", page.read_text())


def is_public(name):
    return name != "self" and not name.startswith("_")


def inspected(value):
    found = inspect.signature(value).parameters.values() if callable(value) else ()
    arguments = {
        each.name: each.default is not each.empty for each in found if is_public(each.name)
    }
    return Public(
        value.__doc__ or "", arguments, any(each.kind is each.VAR_KEYWORD for each in found)
    )


def of_module(module, prefix, *more):
    for name in [*module.__all__, *more]:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from of_module(value, f"{prefix}.{name}")
            continue
        whole = inspected(value)
        yield f"{prefix}.{name}", whole
        for member in filter(is_public, vars(value) if inspect.isclass(value) else ()):
            if member not in whole.arguments:  # which it would only give back
                yield f"{prefix}.{name}.{member}", inspected(getattr(value, member))


def functions_in(node):
    return {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}


def parsed(node):
    given = (functions_in(node)["__init__"] if isinstance(node, ast.ClassDef) else node).args
    positional = [each.arg for each in given.posonlyargs + given.args]
    required = len(positional) - len(given.defaults)
    arguments = {name: place >= required for place, name in enumerate(positional)}
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        arguments[each.arg] = default is not None
    public = {name: arguments[name] for name in filter(is_public, arguments)}
    return Public(ast.get_docstring(node) or "", public, given.kwarg is not None)


def definition(path, name):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and name in [each.name for each in node.names]:
            return definition(path.parent / f"{node.module.replace('.', '/')}.py", name)
        if getattr(node, "name", None) == name:
            return node
    raise LookupError(name)


def of_adapter(adapter):
    """It is read, as to import it takes seconds."""
    folder = PACKAGE / adapter
    path = folder / "__init__.py" if folder.is_dir() else folder.with_suffix(".py")
    for name in ast.literal_eval(re.search(r"__all__ = (.*)", path.read_text())[1]):
        node, prefix = definition(path, name), f"feedline.{adapter}.{name}"
        yield prefix, parsed(node)
        is_own_class = isinstance(node, ast.ClassDef) and f"{prefix}." not in HOOKS
        for member, method in functions_in(node).items() if is_own_class else ():
            is_as_inherited = name == "Loader" and hasattr(fl.Loader, member)
            if is_public(member) and (ast.get_docstring(method) or not is_as_inherited):
                yield f"{prefix}.{member}", parsed(method)


def describe():
    found = dict(of_module(fl, "fl", "open"))
    for module in pkgutil.iter_modules([str(PACKAGE)]):
        if is_public(module.name) and module.name not in fl.__all__:
            found.update(of_adapter(module.name))
    return found
