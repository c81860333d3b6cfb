"""Hugging Face's and SentencePiece's tokenizers behind one interface."""

from __future__ import annotations

import codecs
import hashlib
import importlib
import json
import operator
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline._base.paths import absolute

if TYPE_CHECKING:
    from feedline._core import NativeTokenizer

Token = bool | int | str
_NO_TOKEN = 2**32 - 1


def import_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImportError(f"this tokenizer needs a package: pip install {name}") from None


class _Model(NamedTuple):
    """A tokenizer as data, which later changes to the user's object leave as it is."""

    package: str
    content: bytes
    splits_special_tokens: bool = False


def _from_file(path: bytes) -> _Model:
    if os.path.isdir(path):
        path = os.path.join(path, b"tokenizer.json")
    try:
        with open(path, "rb") as file:
            content = file.read().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError as error:
        error.add_note("For a tokenizer on the Hub, pass AutoTokenizer.from_pretrained(name).")
        raise
    if content.startswith(b"version https://git-lfs.github.com/spec/"):
        raise ValueError(
            f"{os.fsdecode(path)}: this is a Git LFS pointer, and not the data; run `git lfs pull`"
        )
    is_json = content.lstrip().startswith(b"{") and content.rstrip().endswith(b"}")
    return _Model("tokenizers" if is_json else "sentencepiece", content)


def _model_of(given: Any) -> _Model:
    if isinstance(given, str | bytes | os.PathLike):
        return _from_file(absolute(given))
    if hasattr(given, "serialized_model_proto"):
        if getattr(given, "_enable_sampling", False):
            raise ValueError("this tokenizer samples, and a text must always give the same ids")
        return _Model("sentencepiece", given.serialized_model_proto())
    backend = getattr(given, "backend_tokenizer", given)
    if not hasattr(backend, "to_str") or not hasattr(backend, "encode_batch"):
        raise TypeError(
            "tokenizer takes a tokenizers.Tokenizer, a fast tokenizer of transformers, a "
            f"SentencePieceProcessor or the path of one's file, not {type(given).__name__}"
        )
    splits = getattr(given, "split_special_tokens", getattr(given, "encode_special_tokens", False))
    return _Model("tokenizers", backend.to_str().encode(), bool(splits))


class _Engine:
    """A private instance of a model."""

    version: str
    roles: dict[str, int | None]  # the ids of "bos", "eos" and "pad"
    before: list[int]  # what it puts around a text by itself
    after: list[int]
    padding_side = truncation_side = "right"
    cut_side = "right"  # on which it does cut

    def __init__(self, model: _Model, add_special_tokens: bool) -> None:
        package = import_package(model.package)
        self.version = package.__version__
        self._adds = add_special_tokens
        self._is_pieces = model.package == "sentencepiece"
        try:
            if self._is_pieces:
                self._own = package.SentencePieceProcessor()
                self._own.LoadFromSerializedProto(model.content)
            else:
                self._own = package.Tokenizer.from_str(model.content.decode())
        except Exception as error:
            raise ValueError(
                f"the tokenizer is neither a tokenizer.json nor a SentencePiece model: {error}"
            ) from None
        if self._is_pieces:
            ids = {role: getattr(self._own, f"{role}_id")() for role in ("bos", "eos", "pad")}
            self.roles = {role: id for role, id in ids.items() if id >= 0}
        else:
            if getattr(self._own.model, "dropout", None):
                raise ValueError("this tokenizer has dropout, and a text must give the same ids")
            self.roles = {"pad": (self._own.padding or {}).get("pad_id")}
            self.padding_side = (self._own.padding or {}).get("direction", "right")
            self.truncation_side = (self._own.truncation or {}).get("direction", "right")
            self._own.no_padding()
            self._own.no_truncation()
            self._own.encode_special_tokens = model.splits_special_tokens
        self.before, self.after = ([], []) if self._is_pieces else self._find_template()

    def _find_template(self) -> tuple[list[int], list[int]]:
        text = self._own.encode("", add_special_tokens=False)
        text.pad(1, pad_id=_NO_TOKEN)
        ids: list[int] = self._own.post_process(text, add_special_tokens=self._adds).ids
        place = ids.index(_NO_TOKEN)
        return ids[:place], ids[place + 1 :]

    def find(self, token: str) -> int | None:
        if not self._is_pieces:
            found: int | None = self._own.token_to_id(token)
            return found
        id: int = self._own.piece_to_id(token)
        return id if self._own.id_to_piece(id) == token else None

    def vocabulary(self) -> list[tuple[int, str]]:
        if self._is_pieces:
            return list(enumerate(self._own.id_to_piece(list(range(len(self._own))))))
        return sorted((id, token) for token, id in self._own.get_vocab().items())

    def cut_to(self, length: int, side: str) -> None:
        """The library cuts only from the right, and would not spare the template's tokens."""
        self.cut_side = side
        if self.before or self.after or side == "left":
            self._own.enable_truncation(length, direction=side)

    def encode(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        if self._is_pieces:
            ids: list[list[int]] = self._own.encode(texts, num_threads=threads)
            return ids
        encode = getattr(self._own, "encode_batch_fast", self._own.encode_batch)
        return [each.ids for each in encode(texts, add_special_tokens=self._adds)]

    def encodings(self, texts: Sequence[str]) -> list[Any]:
        """A Hugging Face tokenizer's own results, which tell where each token lies in its text."""
        found: list[Any] = self._own.encode_batch(list(texts), add_special_tokens=self._adds)
        return found


def _saved_settings(given: Any, model: _Model) -> dict[str, Any]:
    """What `save_pretrained` wrote beside a tokenizer.json."""
    if not isinstance(given, str | bytes | os.PathLike) or model.package != "tokenizers":
        return {}
    path = absolute(given)
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    if path not in (folder, os.path.join(folder, b"tokenizer.json")):
        return {}
    path = os.path.join(folder, b"tokenizer_config.json")
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{os.fsdecode(path)} is no JSON object: {error}") from None


def _own_settings(given: Any, bos: Token, eos: Token) -> tuple[Token, Token, dict[str, int]]:
    """What the user's object knows and its model does not."""
    roles = {role: getattr(given, f"{role}_token_id", None) for role in ("bos", "eos", "pad")}
    if hasattr(given, "serialized_model_proto"):
        added = given.encode("", out_type=int)
        bos = given.bos_id() in added if bos is False else bos
        eos = given.eos_id() in added if eos is False else eos
    return bos, eos, {role: id for role, id in roles.items() if id is not None}


class Tokenizer:
    """A tokenizer with all that decides its ids. It is picklable, whatever it was made from."""

    def __init__(
        self, given: Any, bos: Token, eos: Token, max_length: int | None, add_special_tokens: bool
    ) -> None:
        self._model = _model_of(given)
        saved = _saved_settings(given, self._model)
        if saved.get("split_special_tokens"):
            self._model = self._model._replace(splits_special_tokens=True)
        self._adds = bool(add_special_tokens)
        self._made: _Engine | None = _Engine(self._model, self._adds)
        engine = self._made
        bos, eos, roles = _own_settings(given, bos, eos)
        engine.roles |= roles
        for role in ("bos", "eos", "pad"):
            token = saved.get(f"{role}_token")
            if token := token.get("content") if isinstance(token, dict) else token:
                engine.roles[role] = engine.find(token)
        self.pad = engine.roles.get("pad")
        self.padding_side, self._truncation_side = (
            getattr(given, name, None) or saved.get(name) or getattr(engine, name)
            for name in ("padding_side", "truncation_side")
        )
        self._bos = self._resolve(engine, "bos", bos, engine.before[:1])
        self._eos = self._resolve(engine, "eos", eos, engine.after[-1:])
        self._max_length = 0 if max_length is None else operator.index(max_length)
        if max_length is not None and self._room() <= len(engine.before + engine.after):
            raise ValueError(f"a max_length of {max_length} leaves no room for text")
        self._limit(engine)

    @staticmethod
    def _resolve(engine: _Engine, role: str, token: Token, already: list[int]) -> int:
        if token is False:
            return -1
        if token is True:
            id = engine.roles.get(role)
        else:
            id = engine.find(token) if isinstance(token, str) else operator.index(token)
        if id is None or id < 0:
            wanted = f"{role} token of its own" if token is True else f"token {token!r}"
            raise ValueError(f"the tokenizer has no {wanted}; give {role}= an id or a token of it")
        return -1 if already == [id] else id

    def _room(self) -> int:
        return self._max_length - (self._bos >= 0) - (self._eos >= 0)

    def _limit(self, engine: _Engine) -> None:
        if self._max_length:
            engine.cut_to(self._room(), self._truncation_side)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_made": None}

    def engine(self) -> _Engine:
        if self._made is None:
            engine = _Engine(self._model, self._adds)
            self._limit(engine)
            self._made = engine
        return self._made

    def native(
        self, encode: Callable[[list[str]], list[list[int]] | bytes] | None = None
    ) -> NativeTokenizer:
        engine, model = self.engine(), self._model
        digest = hashlib.sha256(model.content).hexdigest()
        identity = repr(
            (model.package, engine.version, digest, model.splits_special_tokens, self._adds)
        )
        if self._max_length and self._truncation_side == "left":
            identity += " cut from the left"
        return encode or engine.encode, identity, self._bos, self._eos, self._max_length
