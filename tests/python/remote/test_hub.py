"""hf:// URIs: commits, signed URLs, rate limits, tokens, and the Hugging Face cache."""

import json
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import every_source
import hub_server
import pytest
from children import ctrl_c_after
from every_source import SOURCES
from tars import tar_bytes

import feedline as fl
from feedline._tools import cli

NAME = "datasets/owner/name"
ROOT = f"hf://{NAME}"


def shards(count=20, rows=12, mark=b"a"):
    """Members lie pages apart, so that each takes a request."""
    return {
        f"data/{shard:02}.tar": tar_bytes(
            (f"{shard * rows + row:04}.bin", mark * 20_000) for row in range(rows)
        )
        for shard in range(count)
    }


def keys(loader):
    return [key for batch in loader for key in batch["__key__"]]


def epoch(data, threads=2):
    with fl.Loader(data.shuffle().batch(8), seed=0, threads=threads) as loader:
        return keys(loader)


def read(uri, **options):
    with fl.open(uri, storage_options=options) as file:
        return file.read()


def texts(data):
    with fl.Loader(data.batch(100), seed=0, threads=1) as loader:
        return [text for batch in loader for text in batch["text"]]


# ---- Sources and names


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_reads_its_commit_whatever_is_pushed(hub, source, tmp_path):
    hub.page_size = 3
    hub.push(NAME, every_source.files(1))
    fl.set_cache_tiers("none")
    data = SOURCES[source](ROOT)
    assert hub.calls["revision"] == 1
    hub.push(NAME, every_source.files(2))
    expected = every_source.epoch(SOURCES[source](every_source.on_disk(tmp_path / "disk", 1)))
    assert every_source.epoch(data) == expected
    assert every_source.epoch(pickle.loads(pickle.dumps(data))) == expected
    assert hub.calls["revision"] == 1
    assert every_source.epoch(SOURCES[source](ROOT)) != expected


def test_another_process_reads_the_same_commit_with_the_same_token(hub, tmp_path):
    hub.push(NAME, {"a.txt": b"old\n"})
    hub.tokens.add("own")
    hub.repository(NAME).access, hub.repository(NAME).readers = "private", {"own"}
    data = fl.lines(f"{ROOT}/a.txt", stream=False, storage_options={"token": "own"})
    hub.push(NAME, {"a.txt": b"new\n"})
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0]['text'])"
    environment = os.environ | {"FEEDLINE_CACHE_DIR": str(tmp_path / "other")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(data), env=environment
    )
    assert printed == b"old\n"


@pytest.mark.parametrize(
    ("name", "branch", "uri"),
    [
        (NAME, "v1.0", f"{ROOT}@v1.0"),
        (NAME, "feature/x", f"{ROOT}@feature%2Fx"),
        (NAME, "refs/pr/12", f"{ROOT}@refs/pr/12"),
        (NAME, "refs/pr/12", f"{ROOT}@refs%2Fpr%2F12"),
        (NAME, "refs/convert/parquet", f"{ROOT}@refs/convert/parquet"),
        (NAME, "refs/convert/parquet", f"{ROOT}@~parquet"),
        ("owner/model", "main", "hf://owner/model"),
        ("owner/model", "dev", "hf://models/owner/model@dev"),
    ],
)
def test_revisions_and_kinds_of_repository(hub, name, branch, uri):
    path = "a b/c@d#e%20é+:.txt"
    hub.push(name, {path: b"main\n"})
    commit = hub.push(name, {path: b"wanted\n", "empty.txt": b"", "empty.md": b""}, branch)
    assert read(f"{uri}/{path}") == read(f"{uri}/x/.././{path}") == b"wanted\n"
    assert read(f"{uri}/empty.txt") == read(f"{uri}/empty.md") == b""
    data = fl.lines(f"{uri}/a b/*")
    assert texts(data) == ["wanted"] and commit in data.explain()


def test_patterns_list_only_the_folders_that_they_can_match(hub):
    hub.page_size = 2
    names = ["a/1.txt", "ab/1.txt", "ab/c/2.txt", "ab.txt", "b/1.txt"]
    names += [f"other/{number}.txt" for number in range(40)]
    hub.push(NAME, {name: name.encode() for name in names})
    assert texts(fl.lines(f"{ROOT}/a*/**")) == names[:3]
    assert hub.calls["tree"] == 6
    assert texts(fl.lines(f"{ROOT}/ab")) == texts(fl.lines(f"{ROOT}/ab/")) == names[1:3]
    assert texts(fl.lines(f"{ROOT}/{{b,a}}/1.txt")) == ["b/1.txt", "a/1.txt"]
    assert texts(fl.lines(f"{{{ROOT}/b,{ROOT}/a}}/1.txt")) == ["b/1.txt", "a/1.txt"]
    assert texts(fl.lines(f"{ROOT}/**/*.txt")) == sorted(names)
    with pytest.raises(FileNotFoundError, match="no shard matches"):
        fl.lines(f"{ROOT}/absent/*.txt")


def test_a_large_listing_is_split_among_its_folders(hub):
    hub.page_size = 600
    hub.push(NAME, {f"{kind}/{row}.jpg": b"x" for kind in "ab" for row in range(700)})
    assert len(fl.image_folder(ROOT)) == 1400
    assert hub.calls["tree"] == 1 + 1 + 2 * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_state_resumes_however_the_revision_is_spelt(hub, stream):
    commit = hub.push(NAME, shards(3))
    hub.repository(NAME).refs["v1"] = commit

    def loader(revision):
        data = fl.webdataset(f"{ROOT}{revision}/data/*.tar", stream=stream)
        return fl.Loader(data.shuffle().batch(4), seed=0, threads=1)

    with loader("") as first:
        whole = keys(loader(""))
        head, state = keys(islice(first, 3)), first.state_dict()
    hub.push(NAME, {"README.md": b"The same data."})
    for revision in ("@v1", f"@{commit}", "@main"):
        with loader(revision) as second:
            second.load_state_dict(state)
            assert head + keys(second) == whole
    hub.push(NAME, {"data/02.tar": None})
    with pytest.raises(ValueError, match="data"), loader("") as changed:
        changed.load_state_dict(state)


def test_a_renamed_repository_is_followed_with_the_token(hub, monkeypatch):
    hub.push(NAME, {"a.txt": b"one\n", "b.json": b'{"text": "two"}\n'})
    hub.renamed["owner/old"] = "owner/name"
    hub.tokens.add("mine")
    monkeypatch.setenv("HF_TOKEN", "mine")
    assert texts(fl.lines("hf://datasets/owner/old/*.txt")) == ["one"]
    assert texts(fl.lines("hf://datasets/owner/old/b.json")) == ["two"]
    assert hub.tokens_seen == {"mine"} and hub.cdn_tokens_seen == {None}


def test_a_file_of_a_branch_is_never_a_mix_of_two_commits(hub):
    hub.push(NAME, {"a.bin": b"a" * 100_000})
    with fl.open(f"{ROOT}/a.bin") as file:
        hub.push(NAME, {"a.bin": b"b" * 100_000})
        hub.generation += 1
        with pytest.raises(OSError, match="has changed"):
            file.read(10)
    assert read(f"{ROOT}/a.bin") == b"b" * 100_000


def test_a_new_commit_keeps_the_cached_files_that_it_left_alone(hub):
    hub.push(NAME, {"a.txt": b"a\n", "b.txt": b"b\n"})
    assert texts(fl.lines(f"{ROOT}/*.txt")) == ["a", "b"]
    hub.push(NAME, {"b.txt": b"c\n"})
    hub.clear()
    assert texts(fl.lines(f"{ROOT}/*.txt")) == ["a", "c"]
    assert hub.resolves == {"b.txt": 1}


# ---- Signed URLs


@pytest.mark.parametrize("threads", [1, 4])
def test_a_file_is_resolved_once_until_its_url_is_refused(hub, threads):
    files = shards()
    hub.push(NAME, files)
    fl.set_cache_tiers("none")
    data = fl.webdataset(f"{ROOT}/data/*.tar", stream=False)
    assert sorted(epoch(data, threads)) == [f"{row:04}" for row in range(240)]
    assert hub.resolves == dict.fromkeys(files, 1) and hub.cdn_statuses[206] >= 40
    hub.clear()
    hub.generation += 1
    assert len(epoch(data, threads)) == 240
    assert hub.resolves == dict.fromkeys(files, 1) and hub.cdn_statuses[403] >= 20


def test_a_url_is_given_up_before_it_expires(hub):
    hub.push(NAME, {"a.bin": b"abc"})
    hub.link_seconds = 0.01  # to the end of the second
    with fl.open(f"{ROOT}/a.bin") as file:
        hub.link_seconds = 3600
        time.sleep(2)
        assert file.read() == b"abc"
    assert hub.resolves.total() == 2 and not hub.cdn_statuses[403]


def test_a_cdn_that_fails_for_a_moment_costs_no_resolve(hub):
    commit = hub.push(NAME, {"a.bin": b"abc"})
    hub.cdn_faults = [503, 500]
    assert read(f"{ROOT}@{commit}/a.bin") == b"abc"
    assert hub.resolves.total() == 1 and not hub.cdn_faults


@pytest.mark.parametrize("status", [403, 404])
def test_a_cdn_that_keeps_refusing_is_no_bad_sample(hub, status):
    hub.push(NAME, {"a/1.jpg": b"abc"})
    hub.cdn_faults = [status] * 100
    with pytest.raises(OSError, match=f"HTTP {status}") as caught:
        fl.image_folder(ROOT)[0]
    assert hub.resolves.total() == 3 and "Signature" not in str(caught.value)
    assert not isinstance(caught.value, fl.SampleError)


# ---- Rate limits


def test_all_requests_wait_for_the_rate_limit_and_that_is_no_failure(hub, monkeypatch):
    monkeypatch.setenv("FEEDLINE_RETRY_SECONDS", "0.1")
    commit = hub.push(NAME, {f"{number}.bin": b"%d" % number for number in range(12)})
    hub.limit = 8, 1.5
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(read, [f"{ROOT}@{commit}/{number}.bin" for number in range(12)])
        assert list(map(int, found)) == list(range(12))
    assert hub.statuses[429] < 4  # only those that were on their way


def test_a_limit_that_another_process_has_spent_is_waited_for(hub, monkeypatch):
    monkeypatch.setenv("FEEDLINE_RETRY_SECONDS", "0.1")
    hub.push(NAME, {"a.txt": b"a\n"})
    hub.limit = 100, 60
    hub._window_end, hub._spent = time.monotonic() + 0.9, 100
    assert texts(fl.lines(f"{ROOT}/a.txt")) == ["a"]
    assert hub.statuses[429] == 1


def test_the_cdn_is_read_during_a_long_wait_which_ctrl_c_ends(hub):
    hub.push(NAME, {"a.bin": b"a", "b.bin": b"b"})
    hub.limit = 1, 300
    with pytest.warns(UserWarning, match="rate limit of .* wait for 30. s; with a token"):
        file = fl.open(f"{ROOT}/a.bin")
    with file:
        assert file.read() == b"a"
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.2):
        read(f"{ROOT}/b.bin")
    assert hub.statuses == {302: 1}


# ---- Tokens and errors


@pytest.fixture
def private(hub):
    hub.push(NAME, {"a.txt": b"a\n"})
    hub.tokens |= {"reader", "stranger"}
    hub.repository(NAME).access, hub.repository(NAME).readers = "private", {"reader"}
    return hub


@pytest.mark.parametrize("place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "home"])
def test_the_token_is_found_where_huggingface_hub_keeps_it(private, place, monkeypatch, tmp_path):
    stored = tmp_path / "huggingface/token"
    stored.parent.mkdir()
    stored.write_text("reader\r\n" if place == "home" else "stranger")
    (tmp_path / "other").write_text("reader\n")
    monkeypatch.setenv(place, str(tmp_path / "other") if place.endswith("PATH") else "reader")
    data = fl.lines(f"{ROOT}/a.txt")
    assert texts(data) == ["a"] and "reader" not in data.explain()
    assert private.tokens_seen == {"reader"} and private.cdn_tokens_seen == {None}


def test_a_source_has_its_own_endpoint_and_token(private, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "reader")
    with hub_server.Hub() as second:
        second.push(NAME, {"a.txt": b"b\n"})
        options = {"endpoint": second.url, "token": False}
        both = fl.lines(f"{ROOT}/a.txt"), fl.lines(f"{ROOT}/a.txt", storage_options=options)
        assert list(map(texts, both)) == [["a"], ["b"]] and second.tokens_seen == {None}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    with pytest.raises(PermissionError):
        read(f"{ROOT}/a.txt")
    assert read(f"{ROOT}/a.txt", token=True) == b"a\n"


def test_a_function_renews_the_token(private):
    tokens = iter(["expired", "reader"])
    assert read(f"{ROOT}/a.txt", token=lambda: next(tokens)) == b"a\n"


@pytest.mark.parametrize(
    ("access", "token", "uri", "kind", "remedy"),
    [
        ("private", False, ROOT, PermissionError, "does not exist or is private.*hf auth login"),
        ("private", "stranger", ROOT, FileNotFoundError, "repository does not exist.*private"),
        ("private", "wrong", ROOT, PermissionError, "token is not valid"),
        ("gated", False, ROOT, PermissionError, "gated; accept its terms.*HF_TOKEN"),
        ("gated", "stranger", ROOT, PermissionError, "gated; accept its terms.*token's owner"),
        ("public", "reader", "hf://owner/name", FileNotFoundError, "starts with hf://datasets/"),
        ("public", False, f"{ROOT}@v9", FileNotFoundError, "revision does not exist.*a branch"),
        ("public", False, f"{ROOT}@{'0' * 40}", FileNotFoundError, "revision does not exist"),
        ("public", False, f"{ROOT}/absent", FileNotFoundError, "absent/a.txt"),
        ("public", False, "hf://dataset/owner/name", ValueError, "hf://datasets/OWNER/NAME"),
        ("public", False, "hf://gpt2@main", ValueError, "OWNER/NAME"),
        ("public", False, "hf://datasets/owner/na*", ValueError, "patterns only in the path"),
        ("public", False, f"{ROOT}@", ValueError, "no branch"),
        ("public", False, f"{ROOT}@..%2F..", ValueError, "no branch"),
        ("public", False, f"{ROOT}/..", ValueError, "leaves the repository"),
        ("public", False, "hf://me:reader@datasets/owner/name", ValueError, "takes no token"),
        ("public", "Bearer reader", ROOT, OSError, 'without "Bearer"'),
    ],
)
def test_errors_name_the_remedy(private, access, token, uri, kind, remedy):
    private.repository(NAME).access = access
    with pytest.raises(kind, match=remedy) as caught:
        texts(fl.lines(f"{uri}/a.txt", storage_options={"token": token}))
    assert "reader" not in str(caught.value) and "hf://~" not in str(caught.value)
    assert "hf://" in str(caught.value)


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"sha": "../x"}', b'[{"path": 1}'])
def test_an_endpoint_that_is_no_hub(hub, serve, body):
    options = {"endpoint": serve(lambda request: (200, body))}
    for revision in ("main", "0" * 40):
        with pytest.raises(OSError, match="is HF_ENDPOINT right"):
            fl.lines(f"{ROOT}@{revision}/*.txt", storage_options=options)


# ---- The Hugging Face cache


def download(hub, commit, paths=None, links=True):
    """Lays files out as huggingface_hub does; test_hub_clients.py uses the real one."""
    folder = os.path.join(os.environ["HF_HOME"], "hub", NAME.replace("/", "--"))
    tree = hub.repository(NAME).commits[commit]
    written = {"refs/main": commit.encode()}
    for path in paths or tree:
        place = f"snapshots/{commit}/{path}"
        written[f"blobs/{tree[path].etag}" if links else place] = tree[path].content
        if links:
            os.makedirs(os.path.dirname(f"{folder}/{place}"), exist_ok=True)
            os.symlink("../" * place.count("/") + f"blobs/{tree[path].etag}", f"{folder}/{place}")
    if not paths:
        files = {path: {"size": len(x.content), "blob_id": x.etag} for path, x in tree.items()}
        written[f"trees/{commit}.json"] = json.dumps({"format_version": 1, "files": files}).encode()
    for path, content in written.items():
        os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
        with open(f"{folder}/{path}", "wb") as file:
            file.write(content)
    return f"{folder}/snapshots/{commit}"


@pytest.mark.parametrize("links", [True, False])
def test_every_source_works_offline_from_a_download(hub, links, monkeypatch, tmp_path):
    snapshot = download(hub, hub.push(NAME, every_source.files(1)), links=links)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    disk = every_source.on_disk(tmp_path / "disk", 1)
    for source in SOURCES.values():
        assert every_source.epoch(source(ROOT)) == every_source.epoch(source(disk))
    assert fl.local_path(f"{ROOT}/x.txt") == f"{snapshot}/x.txt"
    assert not hub.statuses and not list((tmp_path / "cache").glob("blocks*/*/*"))


def test_only_what_the_download_lacks_is_fetched(hub):
    files = {f"{name}.txt": name.encode() for name in "abcd"}
    snapshot = download(hub, hub.push(NAME, files), ["a.txt", "b.txt", "c.txt"])
    os.truncate(f"{snapshot}/c.txt", 0)
    assert texts(fl.lines(f"{ROOT}/*.txt")) == list("abcd")
    assert set(hub.resolves) == {"c.txt", "d.txt"}


def test_a_download_of_an_older_commit_serves_the_files_that_are_the_same(hub):
    download(hub, hub.push(NAME, {"a.txt": b"a", "b.txt": b"b"}))
    hub.push(NAME, {"b.txt": b"c"})
    assert texts(fl.lines(f"{ROOT}/*.txt")) == ["a", "c"]
    assert read(f"{ROOT}/a.txt") + read(f"{ROOT}/b.txt") == b"ac"
    assert set(+hub.downloaded) == {"b.txt"}


def test_a_part_of_a_download_does_not_pass_for_the_whole_offline(hub, monkeypatch):
    download(hub, hub.push(NAME, {"a.txt": b"a", "b.txt": b"b"}), ["a.txt"])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert texts(fl.lines(f"{ROOT}/a.txt")) == ["a"]
    for name in ("*.txt", "b.txt"):
        with pytest.raises(OSError, match=r"HF_HUB_OFFLINE is set.*hf download"):
            fl.lines(f"{ROOT}/{name}")
    assert not hub.statuses


def test_what_was_read_once_is_there_offline(hub, monkeypatch):
    hub.push(NAME, {"train.txt": b"a", "test.txt": b"b", "README.md": b"Words."})
    assert texts(fl.lines(ROOT, split="test")) == ["b"]
    hub.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert texts(fl.lines(ROOT, split="test")) == ["b"]
    assert not hub.statuses


def test_a_hub_that_is_away_is_not_replaced_by_an_old_download(hub, serve, monkeypatch):
    download(hub, hub.push(NAME, {"a.txt": b"a"}))
    monkeypatch.setenv("FEEDLINE_RETRY_SECONDS", "0.01")
    monkeypatch.setenv("HF_ENDPOINT", serve(lambda request: (503, b"")))
    with pytest.raises(OSError, match=f"{ROOT}: .*HF_HUB_OFFLINE=1 would read.*HTTP 503"):
        fl.lines(f"{ROOT}/a.txt")


# ---- Commands


def test_what_the_command_warms_on_a_branch_serves_its_commit(hub):
    hub.push(NAME, shards(2), "v1.0")
    assert cli.main(["cache", "warm", f"{ROOT}@v1.0"]) == 0
    hub.clear()
    assert len(epoch(fl.webdataset(f"{ROOT}@v1.0"))) == 24
    assert not hub.downloaded.total()
