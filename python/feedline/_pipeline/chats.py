"""Conversations as tokens, with labels on the assistant's turns. Transformers renders them."""

from __future__ import annotations

import bisect
import copy
import hashlib
import inspect
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._base.paths import absolute
from feedline._base.values import at_least, map_triples, to_numpy
from feedline._pipeline.tokenizers import Tokenizer, import_package

if TYPE_CHECKING:
    from feedline._core import Triple, Value

# Raised when the same conversation comes to get other labels, so that cached ones are made again.
_VERSION = 2
_IGNORED = -100
_MARKER = re.compile(r"\{%-?\s*generation\s*-?%\}")
_USE_MARKERS = (
    "give a chat_template= that has {% generation %} and {% endgeneration %} around what the "
    "assistant says"
)
_REFUSE_CLOCK = (
    "raise_exception(\"it writes today's date, so that tokens would change from day to day; give "
    "a fixed one in chat_template_kwargs=, such as Llama's date_string, or in chat_template=, in "
    'place of " ~ '
)

Messages = list[dict[str, Any]]
Vector = NDArray[np.int32]


class _Chat(NamedTuple):
    messages: Messages
    options: dict[str, Any]  # for the template


class _Frame(NamedTuple):
    """What a template with no markers puts around an answer. Empty where that is not known."""

    prompt: str = ""  # its generation prompt
    header: str = ""  # if it has none, what it writes before the answer all the same
    closing: str = ""  # the end of a turn, whether or not another follows


def _to_plain(triple: Triple) -> Any:
    value = to_numpy(triple)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _without_absent(value: Value) -> Value:
    """Arrow gives every struct the members of all others, as nulls, which a template would write
    into a tool's arguments. A null that JSON holds is still in its triple here, and stays."""
    if isinstance(value, list):
        return [_without_absent(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _without_absent(item)
        for name, item in value.items()
        if item is not None or (name == "content" and "role" in value)
    }


def _parsed(value: Value) -> Any:
    """Tables often hold nested values as JSON text, whole or item by item."""
    plain = map_triples(_to_plain, _without_absent(value))
    if isinstance(plain, list):
        return [json.loads(x) if isinstance(x, str) and x[:1] == "{" else x for x in plain]
    return (json.loads(plain) if plain else None) if isinstance(plain, str | bytes) else plain


def _check_messages(messages: Any) -> None:
    is_list = isinstance(messages, list | tuple)
    if not is_list or not all(isinstance(each, Mapping) and "role" in each for each in messages):
        raise ValueError(
            'a conversation is a list of messages, each with a "role" and its "content", and not '
            f"{messages!r:.100}; map() can convert it first"
        )
    roles = [each["role"] for each in messages]
    if "assistant" not in roles:
        raise ValueError(
            f"the conversation has no assistant turn (its roles are {roles!r:.100}); filter() can "
            "drop such rows first"
        )
    if not any(_learned_turns(messages)):
        raise ValueError(
            'every assistant turn has a "weight" of 0; filter() can drop such rows first'
        )


def _learned_turns(messages: Sequence[Mapping[str, Any]]) -> list[bool]:
    """For each assistant turn, whether it is to have labels, as in OpenAI's format."""
    return [each.get("weight") != 0 for each in messages if each["role"] == "assistant"]


def _without_unlearned(marked: list[int], messages: Messages) -> NDArray[np.bool_]:
    """Transformers' mask, which must have a run of tokens for each turn if one is left out."""
    mask, learned = np.array(marked, bool), _learned_turns(messages)
    if all(learned):
        return mask
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    if len(runs) != len(learned):
        raise ValueError(
            f"the template marks {len(runs)} runs of tokens for {len(learned)} assistant turns, "
            'so those with a "weight" of 0 cannot be told from the others'
        )
    for (start, end), is_learned in zip(runs, learned, strict=True):
        mask[start:end] = is_learned
    return mask


def _mask_of(encoding: Any, spans: list[tuple[int, int]]) -> NDArray[np.bool_]:
    """As in Transformers, the tokens that overlap a span."""
    mask, tokens = np.zeros(len(encoding), bool), range(len(encoding))
    for start, end in spans:
        first = bisect.bisect_right(tokens, start, key=lambda i: encoding.token_to_chars(i)[1])
        last = bisect.bisect_left(tokens, end, key=lambda i: encoding.token_to_chars(i)[0])
        mask[first:last] = True
    return mask


class ChatTemplate:
    """A tokenizer and all that decides a conversation's tokens. It is picklable."""

    def __init__(
        self,
        given: Any,
        max_length: int | None,
        template: str | None,
        options: Mapping[str, Any] | None,
    ) -> None:
        if isinstance(given, str | bytes | os.PathLike):
            folder = os.fsdecode(absolute(given))
            if not os.path.isdir(folder):
                raise FileNotFoundError(
                    f"{folder} is no tokenizer's folder; for one on the Hub, pass "
                    "AutoTokenizer.from_pretrained(name)"
                )
            self._own = import_package("transformers").AutoTokenizer.from_pretrained(folder)
        elif hasattr(given, "apply_chat_template") and hasattr(given, "backend_tokenizer"):
            self._own = copy.deepcopy(given)
        else:
            raise TypeError(
                "apply_chat_template takes a fast tokenizer of transformers or its folder, not "
                f"{type(given).__name__}"
            )
        if not (template or self._own.chat_template):
            raise ValueError("the tokenizer has no chat template; give one as chat_template=")
        self._tokenizer = Tokenizer(self._own, False, False, None, add_special_tokens=False)
        self._template = template
        self._max_length = None if max_length is None else at_least("max_length", max_length, 2)
        self._options = json.loads(json.dumps(dict(options or {})))
        self._reserved = set(inspect.signature(self._own.apply_chat_template).parameters)
        self._reserved -= {"tools", "documents"}
        self._check_options(self._options)
        self._frames: dict[str, _Frame] = {}

    def _check_options(self, options: Mapping[str, Any]) -> None:
        if taken := sorted(self._reserved.intersection(options)):
            raise ValueError(f"chat_template_kwargs is for the template's variables, not {taken}")

    def identity(self) -> str:
        own = self._own
        facts = (
            (_VERSION, import_package("transformers").__version__, self._tokenizer.native()[1]),
            (own.chat_template, self._template, own.special_tokens_map, self._options),
            (self._max_length, own.truncation_side),
        )
        return "chat " + hashlib.sha256(repr(facts).encode()).hexdigest()

    def _read(self, row: dict[str, Value]) -> _Chat:
        """The messages are the row's first field."""
        value = next(iter(row.values()))
        try:
            messages = _parsed(value)
        except json.JSONDecodeError as error:
            messages = error.doc
        _check_messages(messages)
        own = (_parsed(row.get("chat_template_kwargs")) or {}) | {
            "tools": _parsed(row.get("tools")) or None
        }
        self._check_options(own)
        options = self._options | {name: each for name, each in own.items() if each is not None}
        template = self._own.get_chat_template(self._template, options.get("tools"))
        options["chat_template"] = re.sub(r"\bstrftime_now\(", _REFUSE_CLOCK, template)
        return _Chat(list(messages), options)

    # ---- Templates with no markers ----

    def _render(self, chats: list[Messages], options: dict[str, Any], prompts: bool) -> list[str]:
        if not chats:
            return []
        texts: list[str] = self._own.apply_chat_template(
            chats, tokenize=False, add_generation_prompt=prompts, **options
        )
        return texts

    def _find_frame(self, options: dict[str, Any]) -> _Frame:
        answer = "The-only-answer"
        user = {"role": "user", "content": "Hello"}
        chat = [user, {"role": "assistant", "content": answer}, user]
        try:
            asked, answered, continued = self._render([chat[:1], chat[:2], chat], options, False)
            (prompted,) = self._render([chat[:1]], options, True)
        except Exception:
            return _Frame()  # it wants another form of conversation, and the real ones will tell
        before, _, after = answered.partition(answer)
        closings = after, after.removesuffix(self._own.eos_token or "")
        closing = next((x for x in closings if x.strip() and answer + x in continued), "")
        if prompted != asked:
            return _Frame(
                prompted.removeprefix(asked) if prompted.startswith(asked) else "", "", closing
            )
        if answer + after not in continued and not closing:
            raise ValueError(f"the template ends the last turn unlike the others; {_USE_MARKERS}")
        header = before.removeprefix(asked)
        return _Frame("", header if header.strip() and header != before else "", closing)

    def _find_end(self, text: str, start: int, so_far: str, closing: str) -> int:
        """Some templates render the last turn unlike earlier ones, which then lose their reasoning
        or an end of text. -1 if the turn's end cannot be told."""
        if text.startswith(so_far):
            return len(so_far)
        turn = so_far[start:]
        ends_so = turn.endswith((closing, closing + (self._own.eos_token or "")))
        if not closing or not ends_so or turn.count(closing) != 1:
            return -1
        place = text.find(closing, start)
        return place + len(closing) if place >= 0 else -1

    def _find_spans(self, chat: _Chat, frame: _Frame) -> tuple[str, list[tuple[int, int]]]:
        """An answer is what the template adds to the prompt that a model would be given for it."""
        messages, options = chat
        turns = [i for i, each in enumerate(messages) if each["role"] == "assistant"]
        ends = sorted({*(i + 1 for i in turns), len(messages)})
        so_far = self._render([messages[:end] for end in ends], options, False)
        prompts = self._render([messages[:i] for i in turns if i], options, True)
        text, spans = so_far[-1], []
        if turns[0] == 0:  # Transformers renders no empty conversation
            before, opening, _ = so_far[0].partition(frame.prompt or frame.header or "\0")
            prompts.insert(0, before + opening if opening else "\0")
        for turn, prompt, own in zip(turns, prompts, so_far, strict=False):
            start = len(prompt) + len(frame.header) * text.startswith(frame.header, len(prompt))
            end = self._find_end(text, start, own, frame.closing)
            if not text.startswith(prompt) or end <= start:
                raise ValueError(
                    f"the template does not show where message {turn} starts and ends, as it "
                    f"renders the conversation so far differently once more follows; {_USE_MARKERS}"
                )
            spans.append((start, end))
        return text, list(itertools.compress(spans, _learned_turns(messages)))

    def _tokenize(self, chats: list[_Chat]) -> Iterator[tuple[Any, Any]]:
        """The ids and the assistant's mask of chats that have the same options."""
        options = chats[0].options
        template = options["chat_template"]
        if _MARKER.search(template):
            found = self._own.apply_chat_template(
                [each.messages for each in chats],
                return_dict=True,
                return_assistant_tokens_mask=True,
                **options,
            )
            for chat, ids, marked in zip(
                chats, found["input_ids"], found["assistant_masks"], strict=True
            ):
                yield ids, _without_unlearned(marked, chat.messages)
            return
        plain = {name: each for name, each in options.items() if name != "tools"}
        key = repr(plain)
        if key not in self._frames:
            self._frames[key] = self._find_frame(plain)
        texts, spans = zip(*(self._find_spans(x, self._frames[key]) for x in chats), strict=True)
        for encoding, own in zip(self._tokenizer.engine().encodings(texts), spans, strict=True):
            yield encoding.ids, _mask_of(encoding, own)

    def _label(self, tokens: Any, marked: Any) -> tuple[Vector, Vector]:
        """Both are empty if cutting leaves nothing to learn. No model predicts the first token."""
        ids, mask = np.array(tokens, np.int32), np.array(marked, bool)
        if not mask[1:].any() or mask.all():
            found = "all" if mask.size and mask.all() else "none"
            raise ValueError(
                f"the template marks {found} of the tokens as the assistant's; {_USE_MARKERS}"
            )
        if most := self._max_length:
            kept = slice(-most, None) if self._own.truncation_side == "left" else slice(most)
            ids, mask = ids[kept], mask[kept]
        if not mask[1:].any():
            ids, mask = ids[:0], mask[:0]
        return ids, np.where(mask, ids, np.int32(_IGNORED))

    def _encode(self, rows: list[dict[str, Value]]) -> list[tuple[Vector, Vector]]:
        groups = itertools.groupby(map(self._read, rows), lambda chat: repr(chat.options))
        return [self._label(*each) for _, group in groups for each in self._tokenize(list(group))]

    def encode(self, rows: list[dict[str, Value]]) -> list[tuple[Vector, Vector] | bytes]:
        """Each row's ids and labels, up to the first bad row, which gives the reason."""
        try:
            return list(self._encode(rows))
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            if len(rows) == 1:
                kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
                return [f"{kind}{error}".encode(errors="backslashreplace")]
        half = len(rows) // 2
        head = self.encode(rows[:half])
        return head if isinstance(head[-1], bytes) else head + self.encode(rows[half:])
