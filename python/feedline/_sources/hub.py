"""The files of one configuration and split of a Hugging Face dataset, by `datasets`' rules."""

from __future__ import annotations

import glob
import itertools
import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from feedline import _core
from feedline._base.paths import Path, absolute, escaped, shown, storage_traits
from feedline._base.storage_options import StorageOptions, with_options
from feedline._sources import cache

Splits = dict[str, list[str]]  # the patterns of each

_CARDS = ("README.md", ".huggingface.yaml")  # the second overrides the first
_CONVERTED = (b"@~parquet", b"@refs/convert/parquet", b"@refs%2fconvert%2fparquet")
_NEVER_DATA = {
    "README.md",
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "dummy_data.zip",
}
# `datasets` would train on these.
_DOCUMENT = re.compile(r"(?:.*/)?(?:readme|licen[cs]e|requirements)\.txt", re.IGNORECASE)
_COMPRESSED = re.compile(r"\.(?:gz|zst|zstd|bz2|xz|lz4)$")
_FORMATS = {".jsonl": ".json", ".ndjson": ".json", ".text": ".txt", ".tgz": ".tar", ".tzst": ".tar"}
_NUMBERED = re.compile(r"(.*-)\d+(-of-\d+)[^/]*")
_SHARD_OF_SPLIT = "data/{}-" + "[0-9]" * 5 + "-of-" + "[0-9]" * 5 + "*.*"
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
# Where a split's word may stand: in a folder's name, or else in a file's. "_" is any separator.
_PLACES = (
    ("**/{}/**", "**/{}_*/**", "**/*_{}/**", "**/*_{}_*/**"),
    ("**/{}_*", "**/*_{}_*"),
)
_GLOB_PART = re.compile(r"(?<![^/])\*\*/|\*+|\?|\[!?.[^]/]*\]|.", re.DOTALL)


def _regex(pattern: str) -> re.Pattern[str]:
    def translate(match: re.Match[str]) -> str:
        part = match[0]
        if part[0] == "*":
            return {"**/": "(?:[^/]+/)*", "*": "[^/]*"}.get(part, ".*")
        if part[0] == "[" and len(part) > 1:
            letters = re.escape(part[1:-1].removeprefix("!")).replace("\\-", "-")
            return "(?!/)[" + "^" * (part[1] == "!") + letters + "]"
        return "[^/]" if part == "?" else re.escape(part)

    try:
        return re.compile(_GLOB_PART.sub(translate, pattern), re.DOTALL)
    except re.error:
        raise ValueError(f"the dataset's card has a malformed pattern, {pattern!r}") from None


def _hidden_parts(path: str) -> tuple[int, int]:
    parts = path.split("/")
    return sum(part[:1] == "." for part in parts), sum(part[:2] == "__" for part in parts[:-1])


class _Folder:
    """A local or remote folder, of which only the parts that patterns lead to are listed."""

    def __init__(self, root: bytes, options: StorageOptions) -> None:
        self.name = shown(root)
        [self._root] = with_options((root.rstrip(b"/"),), options)
        self.is_remote = storage_traits(root).is_remote
        self.root = os.fsencode(shown(self._root))  # with its commit, and without a handle
        self._options = options
        self._listed: dict[str, list[str]] = {}

    def files(self, folder: str = "") -> list[str]:
        """All that lie under a sub-folder, which ends with a slash, and perhaps others."""
        for listed, names in self._listed.items():
            if folder.startswith(listed):
                return names
        prefix = self._root + b"/" + os.fsencode(folder)
        found = _core.list_objects(prefix) if self.is_remote else _walk(prefix)
        names = self._listed[folder] = sorted(folder + os.fsdecode(name) for name in found)
        return names

    def matches(self, pattern: str) -> list[str]:
        """Hidden files count only where the pattern spells out as many hidden parts."""
        fixed = re.split(r"[*?[]", pattern)[0]
        wanted, hidden = _regex(pattern), _hidden_parts(pattern)
        ignored = _NEVER_DATA - {posixpath.basename(pattern)}
        return [
            name
            for name in filter(wanted.fullmatch, self.files(fixed[: fixed.rfind("/") + 1]))
            if _hidden_parts(name) == hidden and posixpath.basename(name) not in ignored
        ]

    def read(self, name: str) -> str:
        """Empty if there is no such file."""
        uri = self.root + b"/" + os.fsencode(name)
        try:
            with cache.open(uri, storage_options=self._options) as file:
                data = file.read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return ""
        text = data.decode(json.detect_encoding(data), "replace")
        return "\n".join(map(str.rstrip, text.splitlines()))  # or a card's "---" may be missed


def _walk(folder: bytes) -> Iterable[bytes]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if name not in (b".git", b".cache")]
        yield from (os.path.join(parent, name)[len(folder) :] for name in names)


# ---- What a dataset has


def _read_configs(folder: _Folder) -> dict[str, dict[str, Any]]:
    card, overrides = (folder.read(name) for name in _CARDS)
    if not re.search(r"^[\"']?configs[\"']?\s*:", f"{card}\n{overrides}", re.MULTILINE):
        return {}
    try:
        import yaml
        from huggingface_hub import DatasetCard
    except ImportError:
        raise ImportError(
            f"{folder.name}: reading its card takes huggingface_hub; install feedline[hub], or "
            "name the files with a pattern"
        ) from None
    try:
        data = yaml.safe_load(overrides) or {}
        configs = dict(data).get("configs", DatasetCard(card).data.get("configs"))
        return {str(each["config_name"]): dict(each) for each in configs or ()}
    except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(
            f"{folder.name}: the YAML of its card is malformed, or a configuration has no "
            "config_name; name the files with a pattern"
        ) from error


def _inside(folder: _Folder, *parts: str) -> str:
    path = posixpath.normpath(posixpath.join(*parts))
    if path.startswith("/") or path.split("/")[0] == ".." or "://" in parts[-1] or "\0" in path:
        raise ValueError(f"{folder.name}: its card names {parts[-1]!r}, which lies outside it")
    return path


def _stated_splits(folder: _Folder, config: dict[str, Any]) -> Splits:
    base, given = str(config.get("data_dir") or "."), config.get("data_files")
    if given is None:
        return _named_splits(folder, (_inside(folder, base) + "/").removeprefix("./"))
    if isinstance(given, list) and given and all(isinstance(each, dict) for each in given):
        pairs = [(each.get("split"), each.get("path")) for each in given]
    else:
        pairs = [("train", given)]
    splits: Splits = {}
    for split, paths in pairs:
        listed = paths if isinstance(paths, list) else [paths]
        if split is None or str(split) in splits or not all(isinstance(x, str) for x in listed):
            raise ValueError(
                f"{folder.name}: its card's data_files must be a pattern, a list of them, or a "
                "list with one `split` and `path` for each split"
            )
        splits[str(split)] = [_inside(folder, base, each) for each in listed]
    return splits


def _in_any_case(word: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


def split_of(path: str) -> str | None:
    """The split that the folders or the name of a relative path show."""
    for part in path.split("/"):
        key, is_partition, value = part.partition("=")
        if is_partition and key == "split":
            return value
        words = () if is_partition else re.split(r"[-._ 0-9]", part.lower())
        for split, spellings in _SPLIT_WORDS.items():
            if not set(spellings).isdisjoint(words):
                return split
    return None


def _named_splits(folder: _Folder, base: str = "") -> Splits:
    """Those that the names of the files under `base` show."""
    folder.files(base)
    if shards := folder.matches(base + _SHARD_OF_SPLIT.format("*")):
        names = {re.split(r"-\d{5}-of-\d{5}", posixpath.basename(each))[0] for each in shards}
        return {name: [base + _SHARD_OF_SPLIT.format(name)] for name in sorted(names)}
    # `datasets` knows neither Hive's folders nor capitals, and would call all their files "train".
    if parts := folder.matches(base + "**/split=*/**"):
        names = {each.rpartition("split=")[2].partition("/")[0] for each in parts}
        return {name: [f"{base}**/split={glob.escape(name)}/**"] for name in sorted(names)}
    for spell, places in itertools.product((str.lower, _in_any_case), _PLACES):
        forms = [base + place.replace("_", "[-._ 0-9]") for place in places]
        splits = {
            split: [form.replace("{}", spell(word)) for word in words for form in forms]
            for split, words in _SPLIT_WORDS.items()
        }
        if found := {name: each for name, each in splits.items() if any(map(folder.matches, each))}:
            return found
    return {"train": [base + "**"]}


def _converted_configs(folder: _Folder) -> dict[str, dict[str, Any]]:
    """The Hub's Parquet copy lies in CONFIG/SPLIT/, and that of a large split in SPLIT-partN/."""
    found: dict[str, Splits] = defaultdict(lambda: defaultdict(list))
    for place in dict.fromkeys(map(posixpath.dirname, folder.matches("*/*/*.parquet"))):
        config, split = place.split("/")
        found[config][re.sub(r"-part\d+$", "", split)].append(f"{place}/*.parquet")
    return {
        config: {"data_files": [{"split": name, "path": each} for name, each in splits.items()]}
        for config, splits in found.items()
    }


# ---- Choosing


def _choose(folder: _Folder, kind: str, names: Sequence[str], wanted: str | None) -> str:
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is not None and wanted in names:
        return wanted
    listed = ", ".join(map(repr, names[:50])) + f" and {len(names) - 50} more" * (len(names) > 50)
    word = "configuration" if kind == "config" else kind
    if wanted is None:
        raise ValueError(f"{folder.name} has the {word}s {listed}; choose one with {kind}=")
    if kind == "split" and re.search(r"[\[+]", str(wanted)):
        listed += ". Slice a dataset with select() or split(), and join several with fl.concat"
    raise ValueError(f"{folder.name} has no {word} {wanted!r}; it has {listed}")


def _choose_config(
    folder: _Folder, configs: dict[str, dict[str, Any]], wanted: str | None, has_split: bool
) -> dict[str, Any]:
    configs = configs or {"default": {}}
    defaults = [name for name, each in configs.items() if name == "default" or each.get("default")]
    if wanted is None and has_split and len(defaults) == 1:
        wanted = defaults[0]
    return configs[_choose(folder, "config", list(configs), wanted)]


def _format_of(name: str, suffixes: Sequence[str]) -> str | None:
    suffix = posixpath.splitext(_COMPRESSED.sub("", name.lower()))[1]
    return _FORMATS.get(suffix, suffix) if suffix in suffixes else None


def _files_of(
    folder: _Folder, patterns: list[str], suffixes: Sequence[str], is_stated: bool
) -> list[str]:
    matched = []
    for pattern in patterns:
        found = folder.matches(pattern)
        if not found and not re.search(r"[*?[]", pattern):
            raise FileNotFoundError(f"{folder.name}: its card names {pattern}, which is not there")
        matched += found
    names = [name for name in matched if _format_of(name, suffixes)]
    if not is_stated:  # each file once, and only those of the commonest format
        names = [name for name in dict.fromkeys(names) if not _DOCUMENT.fullmatch(name)]
        formats = [_format_of(name, suffixes) or "" for name in names]
        commonest = max(sorted(set(formats)), key=formats.count, default="")
        names = [name for name, each in zip(names, formats, strict=True) if each == commonest]
    if not names:
        others = f", but others such as {matched[0]}" if matched else ""
        is_on_hub = ".parquet" in suffixes and folder.root.startswith(b"hf://")
        remedy = "; the Hub may have a Parquet copy at OWNER/NAME@~parquet" * is_on_hub
        kinds = " or ".join(suffixes)
        raise FileNotFoundError(f"{folder.name}: the split has no {kinds} files{others}{remedy}")
    return names


def _check_download(folder: _Folder, names: list[str]) -> None:
    """The library refuses a pattern whose numbered set of shards has a gap."""
    for stem, total in {match.groups() for match in map(_NUMBERED.fullmatch, names) if match}:
        start = escaped(folder.root + b"/" + os.fsencode(stem))
        _core.find_shards((start + b"*" + os.fsencode(total) + b"*",))


def at_commit(path: Path, storage_options: StorageOptions) -> Path:
    """For a source that looks into a folder before it opens it, so that both see one commit."""
    uri = os.fsencode(path)
    return shown(with_options((uri,), storage_options)[0]) if uri.startswith(b"hf://") else path


def _may_be_dataset(path: bytes, suffixes: Sequence[str]) -> bool:
    if not path.startswith(b"hf://"):
        return os.path.isfile(os.path.join(path, b"README.md"))
    is_pattern = re.search(rb"[*?[{\\]|::", path)
    return not is_pattern and not _format_of(os.fsdecode(_core.hub_split(path)[2]), suffixes)


def dataset_files(
    paths: Path | Iterable[Path],
    config: str | None,
    split: str | None,
    suffixes: Sequence[str],
    storage_options: StorageOptions = None,
) -> Path | Iterable[Path]:
    """A pattern for each file of a dataset's split, of those that end with one of `suffixes`.

    Without `config` and `split`, a folder on the Hub or one with a card must have only one split,
    and any other `paths` come back as they are.
    """
    is_chosen = config is not None or split is not None
    if not isinstance(paths, str | bytes | os.PathLike):
        if is_chosen:
            raise TypeError("config and split choose files in one folder or repository, not a list")
        return paths
    if not is_chosen and not _may_be_dataset(os.path.expanduser(os.fsencode(paths)), suffixes):
        return paths
    root = absolute(paths)
    if not storage_traits(root).can_list and not os.path.isdir(root):
        raise NotADirectoryError(
            f"{shown(root)}: config and split need a folder that can be listed"
        )
    folder = _Folder(root, storage_options)
    _, revision, path = _core.hub_split(root) if root.startswith(b"hf://") else (b"", b"", b"?")
    is_root = not path.strip(b"/")
    is_converted = is_root and revision.lower() in _CONVERTED
    configs = _converted_configs(folder) if is_converted else _read_configs(folder)
    if not (is_chosen or configs or is_root):  # a plain folder, or a file with another suffix
        if not folder.is_remote:
            return paths
        _choose(folder, "split", list(_named_splits(folder)), None)
        return folder.root + b"/" * bool(folder.files())
    chosen = _choose_config(folder, configs, None if config is None else str(config), is_chosen)
    splits = _stated_splits(folder, chosen)
    patterns = splits[_choose(folder, "split", list(splits), None if split is None else str(split))]
    names = _files_of(folder, patterns, suffixes, chosen.get("data_files") is not None)
    if not folder.is_remote:
        _check_download(folder, names)
    start = folder.root if folder.is_remote else escaped(folder.root)
    return [start + b"/" + escaped(os.fsencode(name)) for name in names]
