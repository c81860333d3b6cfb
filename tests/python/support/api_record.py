"""The record of the public API, as the lines `name: form` of stored/api-*.txt, and what may change.

Run as a program, it records additions. It refuses a change that would break a user's program.
"""

import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import api_c
import api_python

STORED = Path(__file__).parents[1] / "stored"


def parameters(form: str) -> list[inspect.Parameter]:
    scope = {}
    exec(f"def function{form}: pass", scope)
    return list(inspect.signature(scope["function"]).parameters.values())


def takes_every_call(old_form: str, new_form: str) -> bool:
    old, new = parameters(old_form), parameters(new_form)
    by_name = {each.name: each for each in new}
    for place, before in enumerate(old):
        if before.kind in (before.VAR_POSITIONAL, before.VAR_KEYWORD):
            now = next((each for each in new if each.kind == before.kind), None)
        elif before.kind == before.POSITIONAL_ONLY:
            now = new[place] if place < len(new) else None
        else:
            now = by_name.get(before.name)
        if now is None or now.kind not in (before.kind, now.POSITIONAL_OR_KEYWORD):
            return False
        if before.kind <= before.VAR_POSITIONAL and new.index(now) != place:
            return False
        if before.default is not before.empty and repr(before.default) != repr(now.default):
            return False
        del by_name[now.name]
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return all(each.default is not each.empty or each.kind in variadic for each in by_name.values())


def takes_every_value(old: dict[str, Any], new: dict[str, Any]) -> bool:
    before, now = old.pop("choices", None), new.pop("choices", None)
    if now is not None and (before is None or not set(before) <= set(now)):
        return False
    return new.pop("required", False) <= old.pop("required", False) and old == new


def still_serves(key: str, old: str, new: str) -> bool:
    if old == new:
        return True
    if key.startswith("$"):
        return takes_every_value(json.loads(old), json.loads(new))
    if key.startswith("feedline") and old[0] == new[0] == "(":
        return takes_every_call(old, new)
    return old.endswith("may grow") and new.endswith("may grow") and number(new) > number(old)


def number(form: str) -> int:
    return int(re.search(r"\d+", form)[0])


def may_be_added(key: str, form: str, old: dict[str, str]) -> bool:
    if key.startswith("struct ") and (struct := old.get(key.partition(".")[0])):
        # An older caller leaves any bytes in its padding, which its `size` includes.
        return struct.endswith("may grow") and number(form) >= number(struct)
    is_required = key.startswith("$") and '"required": true' in form
    return not (is_required and key.rpartition(" ")[0] in old)


def breaks(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """What a program that was written against `old` could fail on."""
    found = [f"{key} is gone" for key in old if key not in new]
    for key, form in new.items():
        if key in old and not still_serves(key, old[key], form):
            found.append(f"{key} was {old[key]} and is now {form}")
        elif key not in old and not may_be_added(key, form, old):
            found.append(f"{key} cannot be added as {form}")
    return found


APIS = {"c": api_c.describe, "python": api_python.describe}


def read(language: str) -> dict[str, str]:
    lines = (STORED / f"api-{language}.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines)


def main() -> None:
    for language, describe in APIS.items():
        record = describe()
        if problems := breaks(read(language), record):
            sys.exit("\n".join(["This would break programs, so it is not recorded:", *problems]))
        lines = (f"{key}: {record[key]}\n" for key in sorted(record))
        (STORED / f"api-{language}.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
