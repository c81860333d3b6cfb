"""lines(), against Python's own splitting and its json module."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest
import tokenizers
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl

BOM = b"\xef\xbb\xbf"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def column(data, name="text", **options):
    with fl.Loader(data.batch(64), threads=2, **options) as loader:
        return [value for batch in loader for value in batch[name]]


def plain(sample):
    return {
        name: value.tolist() if hasattr(value, "tolist") else value
        for name, value in sample.items()
        if name != "__id__"
    }


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
@pytest.mark.parametrize(("start", "end"), [(b"", b"\n"), (BOM, b"\r\n")])
def test_a_stray_carriage_return_ends_no_line(write, compress, start, end):
    expected = ["a\rb", "", " \x0b\x0c\x1c\x85\u2028\0 ", "a\ufeff", "é" * 200_000, "last"]
    content = start + end.join(line.encode() for line in expected)
    assert column(fl.lines(write("a.txt", compress(content)))) == expected
    assert column(fl.lines(write("b.txt", compress(content + end)))) == expected


def test_plain_files_are_a_table(write, tmp_path):
    for part in range(3):
        write(f"{part}.txt", "".join(f"{part * 4 + i}\n" for i in range(4)))
    write("3.txt", BOM)
    data = pickle.loads(pickle.dumps(fl.lines(tmp_path)))
    assert (len(data), data[9]["text"]) == (12, "9")
    shuffled = list(map(int, column(data.shuffle())))
    assert sorted(shuffled) == list(range(12)) != shuffled


@pytest.mark.parametrize("stream", [False, True])
def test_invalid_utf8_names_the_file_and_the_line(write, stream):
    data = fl.lines(write("a.txt", b"one\n\nca\xe9\n\xed\xa0\x80\nfive"), stream=stream)
    with pytest.raises(fl.SampleError, match="a.txt.*line 3, at byte 5: .*not valid UTF-8"):
        column(data)
    assert column(data, on_error="skip") == ["one", "", "five"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("last", ["", "\r", "\n", "\r\n"])
def test_lines_may_end_in_carriage_returns(write, compress, last):
    expected = ["x" * 70_000, "", *map(str, range(30_000))]
    content = "\r".join(expected) + last
    assert column(fl.lines(write("a.txt", compress(content.encode())))) == expected
    objects = b'{"x": 1}\r\r{"x": 2}' + last.encode()
    assert column(fl.lines(write("a.jsonl", compress(objects))), "x") == [1, 2]


def test_joined_files_lose_their_byte_order_marks(write):
    assert column(fl.lines(write("a.txt", BOM + b"a\r\n" + BOM + BOM + b"b\r\r\n"))) == ["a", "b"]


ITEMS = [{"text": '}],\\"[{' * (i % 5) + "\\" * (i % 3), "more": [{"i": [i]}]} for i in range(3000)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_a_sample_an_item(write, compress, indent):
    content = BOM + b"\n" + json.dumps(ITEMS, indent=indent).replace("\n", "\r\n").encode() + b"\n"
    files = [write("a.json", compress(content)), write("b.json", json.dumps(ITEMS[1]))]
    data = pickle.loads(pickle.dumps(fl.lines(files)))
    for name in ITEMS[0]:
        assert column(data, name) == [item[name] for item in [*ITEMS, ITEMS[1]]]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("is_array", [False, True])
def test_a_stream_resumes_within_an_array_or_among_carriage_returns(write, compress, is_array):
    content = json.dumps(ITEMS) if is_array else "\r".join(map(json.dumps, ITEMS))
    data = fl.lines(write("a.json", compress(content.encode())), stream=True).batch(2900)
    loader, resumed = fl.Loader(data), fl.Loader(data)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert [batch["more"] for batch in resumed] == [[item["more"] for item in ITEMS[2900:]]]


def test_a_bad_item_of_an_array_is_a_bad_sample(write):
    data = fl.lines(write("a.json", '[{"x": 0}, "a,b", {"x": 2}, {"x": }, {"x": 4}, {"x": 5},]'))
    with pytest.raises(fl.SampleError, match="item 2, at byte 11: it is not a JSON object"):
        data[1]
    assert [data[i]["x"] for i in (0, 2, 4, 5)] == [0, 2, 4, 5]


def word_tokenizer():
    return tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"a\rb\r"),
        ("a.txt", BOM + b"a\n" + BOM + b"b\n"),
        ("a.json", b'[\n{"text": "a"},\n{"text": "b"}\n]'),
    ],
)
def test_the_same_forms_are_tokenized(write, name, content):
    data = fl.lines(write(name, content), tokenizer=word_tokenizer())
    assert [sample["input_ids"].tolist() for sample in data] == [[1], [2]]


def test_blank_lines_at_the_end_of_one_parallel_file_are_no_pairs(write):
    def pairs(source, target):
        data = fl.parallel_text(source, target, word_tokenizer())
        return [(each["source"].tolist(), each["target"].tolist()) for each in data]

    padded, short = write("a.en", "a\n\nb\n\n \r\n"), write("a.de", "b\na\n\n")
    expected = [([1], [2]), ([], [1]), ([2], [])]
    for _ in range(2):
        assert len(pairs(padded, padded)) == 5
        assert pairs(padded, short) == expected
        assert pairs([padded, short], [short, padded]) == expected + [x[::-1] for x in expected]
    with pytest.raises(ValueError, match="a.en has 5 lines, but .*b.de has 2"):
        pairs(padded, write("b.de", "a\nb\n"))


def test_files_that_are_no_use_say_why(write):
    for name, content, words in [
        ("a.txt", "one\n".encode("utf-16"), "UTF-16"),
        ("a.txt", "one\n".encode("utf-16-le"), "UTF-16"),
        ("a.txt", b"", "no lines"),
        ("a.gz", gzip.compress(b"one\ntwo\n")[:-5], "cut short"),
        ("a.json", "[1]", "line 1: it is not a JSON object"),
        ("a.json", '[{"a": 1}, {"a": "]', "array is not closed"),
        ("a.json", '[{"a": 1},\n', "array is not closed"),
        ("a.json", '[{"a": 1} {"a": 1}]', "needs a comma at byte 10"),
        ("a.json", '[{"a": 1},, {"a": 1}]', "needs an item at byte 10"),
        ("a.jsonl", '[{"a": 1}]\n[{"a": 2}]', "more follows the JSON array"),
        ("a.json", "[ ]", "no json-lines records"),
        ("a.json", json.dumps({"a": 1}, indent=1), "line 1: invalid JSON"),
        ("a.jsonl", '{"": 1}', "cannot be a field"),
    ]:
        with pytest.raises(ValueError, match=f"{name}.*{words}"):
            column(fl.lines(write(name, content)))


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@settings(max_examples=80)
@given(
    st.lists(st.fixed_dictionaries({"a": values, 'é"': scalars}), min_size=1, max_size=3),
    st.booleans(),
)
def test_any_objects_read_as_python_reads_them(tmp_path_factory, rows, ensure_ascii):
    path = tmp_path_factory.mktemp("any") / "a.jsonl"
    path.write_text("\n".join(json.dumps(row, ensure_ascii=ensure_ascii) for row in rows), "utf-8")
    assert list(map(plain, fl.lines(path))) == rows


def test_types_are_the_narrowest_that_lose_nothing(write):
    path = write(
        "a.jsonl",
        '{"t": "a", "i": 1, "f": 1, "b": true, "v": [1, 2], "r": [], "n": null,'
        ' "l": 9007199254740993}\n'
        '{"i" : -2 , "t":"\\ud83d\\ude00", "f": NaN, "b": false, "v": [ 3,4 ],'
        ' "r": [-Infinity, 1e2],'
        ' "n": 1, "l": 0.5, "rare": {"x": ["y"]}, "i": 7}\n',
    )
    batch = fl.Loader(fl.lines(path).batch(2)).peek()
    for name, expected in {"i": [1, 7], "f": [1, np.nan], "b": [True, False]}.items():
        np.testing.assert_array_equal(batch[name], np.array(expected), strict=True)
    np.testing.assert_array_equal(batch["v"], np.array([[1, 2], [3, 4]]), strict=True)
    assert [list(values) for values in batch["r"]] == [[], [-np.inf, 100]]
    assert [batch[name] for name in ("t", "n", "l", "rare")] == [
        ["a", "\U0001f600"],
        [None, 1],
        [2**53 + 1, 0.5],
        [None, {"x": ["y"]}],
    ]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
def test_marks_line_ends_and_blank_lines_change_no_object(write, compress):
    content = BOM + b'\r\n{"x": 0}\r\n \t\n\n' + BOM + b'{"x": 1}\n{"x": 2}\n\r\n '
    assert column(fl.lines(write("A.JSONL.gz", compress(content))), "x") == [0, 1, 2]


def test_the_name_or_the_options_choose_the_format(write, tmp_path):
    line = '{"x": 1, "y": "z"}'
    assert column(fl.lines(write("a.log", line))) == [line]
    assert column(fl.lines(tmp_path / "a.log", format="json"), "x") == [1]
    assert plain(fl.lines(tmp_path / "a.log", fields={"y": "text"})[0]) == {"y": "z"}
    assert column(fl.lines(write("a.ndjson", line), format="text")) == [line]
    assert column(fl.lines(tmp_path), "x") == [1]
    with pytest.raises(ValueError, match="only one of .*a.log and .*a.ndjson holds JSON"):
        fl.lines(tmp_path / "a.*")


def test_stated_fields(write):
    path = write("a.jsonl", '{"x": 0.1, "v": [1, 2], "s": "\\ud800", "": 0}')
    data = fl.lines(path, fields={"x": "float32", "v": "float64[?]", "s": "json", "no": "json"})
    assert plain(data[0]) == {"x": float(np.float32(0.1)), "v": [1, 2], "s": "\ud800", "no": None}
    for fields, words in [
        ({"x": "int64"}, "'x' is float64, but is stated as int64"),
        ({"v": "int64[3]"}, r"'v' is int64\[2\], but is stated as int64\[3\]"),
        ({"no": "text"}, "no key 'no'"),
    ]:
        with pytest.raises(fl.SampleError, match=words):
            fl.lines(path, fields=fields)[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"x": 1, "t": "a"', "line 2, at byte 19: invalid JSON near byte 17"),
        (b'{"x": 1, "t": "a"} {}', "line 2, .*invalid JSON"),
        (b'{"x": 1, "t": "\xc0\x80"}', "line 2, .*not UTF-8"),
        (b"[1]", "line 2, .*not a JSON object"),
        (b'{"x": 1.5, "t": "a"}', "line 2, .*first lines have int64; .*fields="),
        (b'{"x": 1, "t": null}', "line 2, .*'t' is null, where the first lines have text"),
        (b'{"x": 1, "t": "\\ud800a"}', "line 2, .*half of a surrogate pair"),
        (b'{"x": 1, "t": "\\ud800\\u0041"}', "line 2, .*half of a surrogate pair"),
        (b'{"x": 1, "t": "\\uDC00"}', "line 2, .*half of a surrogate pair"),
        (b'{"x": 1}', "lacks 't'"),
        (b'{"x": 1, "t": "a", "u": 1}', "has 'u', unlike the first"),
    ],
)
def test_a_bad_line_is_a_bad_sample(write, line, words):
    good = b'{"x": 0, "t": "a"}\n'
    data = fl.lines([write("a.jsonl", good), write("b.jsonl", good + line + b"\n" + good)])
    with pytest.raises(fl.SampleError, match=f"b.jsonl.*{words}"):
        column(data, "x")
    assert column(data, "x", on_error="skip") == [0, 0, 0]


@pytest.mark.parametrize("stream", [False, True])
def test_errors_count_blank_lines(write, stream):
    before = b"\n" + b'{"x": 0}\n \r\n' * 300 + b'{"x": 0}\n' * 50 + b"\n"
    data = fl.lines(write("a.jsonl", before + b'{"x":\n'), stream=stream).batch(1)
    loader, resumed = fl.Loader(data, threads=0), fl.Loader(data, threads=0)
    batches = iter(loader)
    assert len([next(batches) for _ in range(340)]) == 340
    resumed.load_state_dict(loader.state_dict())
    for rest in (batches, resumed):
        with pytest.raises(fl.SampleError, match=f"line 653, at byte {len(before)}: invalid JSON"):
            list(rest)
    with pytest.raises(ValueError, match="line 3: it is not a JSON object"):
        fl.lines(write("b.jsonl", "\n\n[1]\n"), stream=stream)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("edit", [(b"\n0007", b""), (b"0255\n0256", b"0256\n0255")])
def test_a_stream_does_not_resume_in_a_file_that_has_changed(write, compress, edit):
    text = b"".join(b"%04d\n" % number for number in range(400))

    def open_loader(content):
        return fl.Loader(fl.lines(write("a", compress(content)), stream=True).batch(300))

    loader = open_loader(text)
    next(iter(loader))
    same = open_loader(text)
    same.load_state_dict(loader.state_dict())
    assert next(iter(same))["text"][0] == "0300"
    changed = open_loader(text.replace(*edit))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="/a: a shard has changed since the state was saved"):
        changed.load_state_dict(state)
    # The first release's states know only the record before their place.
    changed.load_state_dict({name: state[name] for name in state.keys() - {"sizes", "contents"}})
    with pytest.raises(ValueError, match=r"/a: line 257, .*the shard has changed"):
        next(iter(changed))


def test_a_bad_line_among_the_first_follows_on_error_too(write):
    data = fl.lines(write("a.jsonl", '{"x": \n{"x": 1}\n{"x": 2}'))
    assert column(data, "x", on_error="skip") == [1, 2]


def test_options_that_do_not_go_together_are_refused(write):
    path = write("a.txt", "a")
    for options, words in [
        ({"format": "csv"}, "format must be"),
        ({"format": "text", "fields": {"a": "text"}}, "only JSON Lines"),
        ({"fields": {"a": "int64[?, 4]"}}, "state it as json"),
        ({"fields": {}}, "no field is stated"),
        ({"field": "text"}, "need a tokenizer"),
        ({"bos": 0}, "need a tokenizer"),
        ({"tokenizer": "t.json", "stream": True}, "takes no stream"),
    ]:
        with pytest.raises(ValueError, match=words):
            fl.lines(path, **options)
    with pytest.raises(TypeError, match="names with their types"):
        fl.lines(path, fields=["a"])


def test_the_fingerprints_never_change(write):
    paths = write("a.txt", "a\nbc\n"), write("a.jsonl", '{"a": 1}\n')
    assert [fl._core.fingerprint(fl.lines(path)._handle) for path in paths] == [
        9430585417757670730,
        14634161978205701003,
    ]


def test_a_tokenizer_takes_the_lines_or_one_key(write):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    objects = write("[a].jsonl", '{"text": "a b", "title": "b"}\n').parent
    for data, expected in [
        (fl.lines(objects, tokenizer=words), [1, 2]),
        (fl.lines(objects, tokenizer=words, field="title"), [2]),
        (fl.lines(write("a.txt", "b a c\n"), tokenizer=words), [2, 1, 0]),
    ]:
        assert [list(sample["input_ids"]) for sample in data] == [expected]


def test_a_pipe_among_the_files_is_not_taken_for_an_empty_file(write, tmp_path):
    os.mkfifo(tmp_path / "b.txt")
    with pytest.raises(ValueError, match="b.txt: it is a pipe"):
        fl.lines([write("a.txt", "one\n"), tmp_path / "b.txt"])
