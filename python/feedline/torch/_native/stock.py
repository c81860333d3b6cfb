"""Whether an object still does just what PyTorch or torchvision made it do."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import torch

# Inside a worker, Feedline puts shortcuts with the same results in front of some functions.
_MAKERS = ("torch", "torchvision", "PIL", "numpy", "feedline")
_INTERCEPTORS = ("__getattribute__", "__getattr__")
_TRANSFORM_METHODS = (
    "__call__",
    "_apply_image_or_video_transform",
    "_augmentation_space",
    "_call_impl",
    "_call_kernel",
    "_flatten_and_extract_image_or_video",
    "_generate_value",
    "_get_random_item",
    "_mixup_label",
    "_needs_transform_list",
    "check_inputs",
    "forward",
    "get_params",
    "make_params",
    "transform",
)


class Obstacle(Exception):
    """Why something has to run in Python. Each argument is a clause for explain().

    `python_parts` are more clauses, of what could run in Python after native samples.
    """

    def __init__(self, *reasons: str, python_parts: Iterable[str] = ()) -> None:
        super().__init__(*reasons)
        self.python_parts = tuple(python_parts)

    def __str__(self) -> str:
        return "; ".join(self.args or self.python_parts)


class Obstacles:
    """Each `with` block may meet an obstacle, and check() raises them all as one."""

    def __init__(self) -> None:
        self.found: list[Obstacle] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Obstacle):
            self.found.append(error.with_traceback(None))
        return isinstance(error, Obstacle)

    def check(self) -> None:
        if self.found:
            reasons = dict.fromkeys(reason for each in self.found for reason in each.args)
            parts = dict.fromkeys(part for each in self.found for part in each.python_parts)
            raise Obstacle(*reasons, python_parts=parts)


def name_of(thing: Any) -> str:
    return str(getattr(thing, "__qualname__", None) or type(thing).__name__)


def _is_foreign(thing: object) -> bool:
    """functools.wraps copies a function's name and module, but not its globals."""
    if isinstance(thing, FunctionType):
        package = thing.__globals__.get("__name__", "").partition(".")[0]
        return package not in _MAKERS and package not in sys.stdlib_module_names
    if not callable(thing) or isinstance(thing, type):
        return False
    return type(thing).__module__.partition(".")[0] not in (*_MAKERS, "builtins", "typing") and (
        not hasattr(type(thing), "cache_info")
    )


def check_function(function: Any, label: str, depth: int = 2) -> None:
    """Refuses a function if it was replaced, or one that it names, such as F.resize."""
    function = getattr(function, "__func__", function)
    if _is_foreign(function):
        raise Obstacle(f"{label} has been replaced")
    if not depth or not isinstance(function, FunctionType):
        return
    if not function.__module__.startswith("torchvision."):
        return
    names = function.__code__.co_names
    for name in names:
        found = function.__globals__.get(name)
        if not isinstance(found, ModuleType):
            check_function(found, name, depth - 1)
        elif found.__name__.startswith(("torchvision.", "PIL.")):
            for member in names:
                check_function(vars(found).get(member), f"{name}.{member}", depth - 1)


def _class_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def check_behaviour(
    thing: object, base: type, methods: Iterable[str], fields: Iterable[str]
) -> None:
    """`thing` is an instance of `base`, whose `methods` read its `fields`."""
    kind = type(thing)
    for name in (*methods, *_INTERCEPTORS):
        member = _class_member(kind, name)
        if member is not _class_member(base, name):
            raise Obstacle(f"{kind.__name__} overrides {name}")
        if name in vars(thing):
            raise Obstacle(f"this {kind.__name__} has a {name} of its own")
        check_function(member, f"{base.__name__}.{name}")
    for name in fields:
        if name not in vars(thing) or hasattr(_class_member(kind, name), "__set__"):
            raise Obstacle(f"{kind.__name__}.{name} is not a plain attribute")


def check_no_hooks(module: torch.nn.Module) -> None:
    shared = torch.nn.modules.module
    if module._forward_hooks or module._forward_pre_hooks:
        raise Obstacle(f"{type(module).__name__} has a forward hook")
    if shared._global_forward_hooks or shared._global_forward_pre_hooks:
        raise Obstacle("a forward hook is registered for all modules")


def is_v2(transform: object) -> bool:
    return ".v2." in type(transform).__module__


def check_transform(transform: Any, detector: ChangeDetector) -> None:
    """`transform` is of a stock type. It is watched from now on."""
    check_behaviour(transform, type(transform), _TRANSFORM_METHODS, ())
    if isinstance(transform, torch.nn.Module):
        check_no_hooks(transform)
        if vars(transform).get("_compiled_call_impl") or "_transformed_types" in vars(transform):
            raise Obstacle(f"this {name_of(transform)} has been altered")
    detector.add(transform)


def listed(transforms: Any, detector: ChangeDetector) -> list[Any]:
    if type(transforms) is torch.nn.ModuleList:
        detector.add(transforms)
    elif type(transforms) not in (list, tuple):
        raise TypeError("its transforms are not in a list")
    return list(transforms)


class ChangeDetector:
    """Tells, quickly enough for every batch, whether what a plan was made from has been changed.

    It sees attributes, short lists and writes to tensors, but not the items of a long list.
    """

    _LONGEST = 64

    def __init__(self) -> None:
        self._collections: list[tuple[Any, list[Any]]] = []
        self._sizes: list[tuple[Any, int]] = []
        self._tensors: list[tuple[torch.Tensor, tuple[int, int]]] = []
        self._readings: list[tuple[Callable[[], Any], Any]] = []

    def add_reading(self, read: Callable[[], Any]) -> None:
        """For a variable, which must go on holding the same object."""
        self._readings.append((read, read()))

    def add(self, thing: object) -> None:
        self._add_items(vars(thing))
        for value in vars(thing).values():
            if isinstance(value, list | dict):
                self._add_items(value)

    def _add_items(self, items: list[Any] | dict[Any, Any]) -> None:
        view = items.values() if isinstance(items, dict) else items
        self._sizes.append((view, len(view)))
        if 0 < len(view) <= self._LONGEST:
            self._collections.append((view, list(view)))

    def add_tensor(self, tensor: torch.Tensor) -> None:
        self._tensors.append((tensor, self._state(tensor)))

    @staticmethod
    def _state(tensor: torch.Tensor) -> tuple[int, int]:
        return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version

    def has_changed(self) -> bool:
        for view, size in self._sizes:
            if len(view) != size:
                return True
        for view, items in self._collections:
            if not all(map(operator.is_, view, items)):
                return True
        if any(read() is not value for read, value in self._readings):
            return True
        return any(self._state(tensor) != state for tensor, state in self._tensors)
