"""Tells whether a worker_init_fn only seeds generators, by reading its bytecode.

The engine makes draws of its own, so such a function need not run.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

# What it may call, of Python, NumPy, PyTorch and OpenCV, and the attributes that lead there.
_NAMES = {
    *("seed", "manual_seed", "manual_seed_all", "setRNGSeed", "initial_seed", "get_state"),
    *("SeedSequence", "generate_state", "randint", "item", "iinfo", "uint32", "uint64", "int32"),
    *("get_worker_info", "id", "num_workers", "setNumThreads", "set_num_threads"),
    *("get_rank", "get_world_size", "is_available", "is_initialized", "getpid", "time"),
    *("abs", "hash", "int", "max", "min"),
    *("cuda", "cv2", "data", "distributed", "numpy", "os", "random", "torch", "utils"),
}
_PACKAGES = ("numpy", "random", "torch")
# These also log, or look for other frameworks to seed.
_KNOWN = {
    ("accelerate", "set_seed"),
    ("lightning", "pl_worker_init_function"),
    ("lightning_fabric", "pl_worker_init_function"),
    ("timm", "_worker_init"),
    ("transformers", "seed_worker"),
    ("transformers", "set_seed"),
}
_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "STORE_DEREF", "DELETE_")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_UNKNOWN = object()


def only_seeds(function: Any) -> bool:
    is_python = isinstance(function, FunctionType | functools.partial)
    is_seed = getattr(function, "__name__", None) in ("seed", "manual_seed")
    return (is_python or is_seed) and _is_harmless(function, depth=4)


def _is_harmless(value: Any, depth: int) -> bool:
    if value is _UNKNOWN or not depth:
        return False
    if not callable(value):
        return not isinstance(value, list | dict | set | tuple) or all(
            _is_harmless(item, depth - 1)
            for item in (value.values() if isinstance(value, dict) else value)
        )
    if isinstance(value, functools.partial):
        parts = (value.func, *value.args, *value.keywords.values())
        return all(_is_harmless(part, depth) for part in parts)
    function = getattr(value, "__func__", value)
    name = getattr(function, "__name__", None)
    if not isinstance(function, FunctionType):
        return name in _NAMES
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if (package, name) in _KNOWN or (package in _PACKAGES and name in _NAMES):
        return True
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return all(_is_harmless(used, depth - 1) for used in (*defaults, *_used_by(function)))


def _used_by(function: FunctionType) -> Iterator[Any]:
    """What each name such as `np.random.seed` stands for, and _UNKNOWN for any other effect."""
    try:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
    except ValueError:
        closure = {}
    scopes = {
        "LOAD_GLOBAL": function.__builtins__ | function.__globals__,
        "LOAD_DEREF": closure,
    }
    named: list[Any] = []  # what the last instruction gave, if that is known
    for instr in dis.get_instructions(function):
        if instr.opname in _ATTRIBUTES and named:
            named = [_attribute(named[0], instr.argval)]
            continue
        yield from named
        named = [scopes[instr.opname].get(instr.argval, _UNKNOWN)] if instr.opname in scopes else []
        is_lookup = instr.opname in (*_ATTRIBUTES, "IMPORT_NAME", "IMPORT_FROM")
        is_foreign = is_lookup and not _NAMES.issuperset(instr.argval.split("."))
        if is_foreign or instr.opname.startswith(_EFFECTS) or isinstance(instr.argval, CodeType):
            yield _UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    """It runs no property."""
    if owner is _UNKNOWN:
        return owner
    if inspect.ismodule(owner):
        return getattr(owner, name, _UNKNOWN)
    found = inspect.getattr_static(owner, name, _UNKNOWN)
    return _UNKNOWN if isinstance(found, property) else found
