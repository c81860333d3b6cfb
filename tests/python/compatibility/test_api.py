"""Programs that were written against the recorded API keep working."""

import shutil

import api_c
import api_python
import api_record
import pytest

import feedline as fl


@pytest.mark.parametrize("language", ["c", pytest.param("python", marks=pytest.mark.frameworks)])
def test_the_recorded_api_is_still_there(language):
    recorded, now = api_record.read(language), api_record.APIS[language]()
    assert recorded
    assert api_record.breaks(recorded, now) == [], "this would break users' programs"


def test_a_python_name_may_be_added_or_moved_but_not_removed(monkeypatch):
    before = api_python.names(fl)
    moved = type("Contract", (fl.Contract,), {"__module__": "feedline._elsewhere"})
    monkeypatch.setattr(fl, "Contract", moved)
    monkeypatch.setattr(fl, "more", lambda: None, raising=False)
    monkeypatch.setattr(fl, "__all__", [*fl.__all__, "more"])
    assert api_python.names(fl) == before | {"feedline.more": "()"}
    assert api_record.breaks(before, api_python.names(fl)) == []
    monkeypatch.delattr(fl.Loader, "peek")
    assert api_record.breaks(before, api_python.names(fl)) == ["feedline.Loader.peek is gone"]


@pytest.fixture(scope="module")
def headers():
    return api_c.headers(api_c.ROOT / "include")


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("(const fl_batch *batch);", "(const fl_batch *renamed);", None),
        ("} fl_window_options;", "int more; } fl_window_options;", None),
        ("} fl_kind;", "FL_KIND_MORE } fl_kind;", None),
        ("FL_API const char *fl_version(void);", "", "function fl_version"),
        ("size_t label);", "int label);", "function fl_dataset_class_name"),
        ("int64_t rows);", "int32_t rows);", "callback fl_progress_fn"),
        ("FL_END = 1,", "FL_END = 20,", "enum fl_status.FL_END"),
        ("FL_AUTO (-1)", "FL_AUTO (-2)", "macro FL_AUTO"),
        ("FL_UNEVEN_PAD,  ", "FL_UNEVEN_DROP,", "struct fl_loader_options.uneven"),
        ("uint64_t seed;", "uint64_t more, seed;", "struct fl_loader_options.seed"),
        ("} fl_allocator;", "bool more; } fl_allocator;", "struct fl_allocator.more"),
        (
            "} fl_folder_options;",
            "bool more; } fl_folder_options;",
            "struct fl_folder_options.more",
        ),
    ],
)
def test_changes_to_the_headers_are_judged(headers, tmp_path, old, new, broken):
    include = shutil.copytree(api_c.ROOT / "include", tmp_path / "include")
    path = next(path for path in sorted(include.glob("*/*.h")) if old in path.read_text())
    path.write_text(path.read_text().replace(old, new))
    found = api_record.breaks(headers, api_c.headers(include))
    assert any(line.startswith(f"{broken} ") for line in found) if broken else found == []


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, d=0, *, c=2)", True),
        ("(a=0, b=1, c=2, **more)", True),
        ("(a, b=1)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, d=0, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b=True, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("attribute", False),
    ],
)
def test_changes_to_a_signature_are_judged(new, is_compatible):
    found = api_record.breaks({"feedline.f": "(a, b=1, *, c=2)"}, {"feedline.f": new})
    assert (found == []) == is_compatible


@pytest.mark.parametrize(
    ("flag", "form", "is_compatible"),
    [
        ("--a", '{"default": "x", "choices": ["x", "y", "z"]}', True),
        ("--b", '{"takes": 0}', True),
        ("--a", '{"default": "x", "choices": ["x"]}', False),
        ("--a", '{"default": "y", "choices": ["x", "y"]}', False),
        ("--a", '{"default": "x", "required": true}', False),
        ("--b", '{"required": true}', False),
    ],
)
def test_changes_to_flags_are_judged(flag, form, is_compatible):
    old = {"$ run": "command", "$ run --a": '{"default": "x", "choices": ["x", "y"]}'}
    assert (api_record.breaks(old, old | {f"$ run {flag}": form}) == []) == is_compatible
