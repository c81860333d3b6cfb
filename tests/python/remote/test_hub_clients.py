"""Hugging Face's own clients take the test server for the Hub, and agree with Feedline.

They read their settings on import, so each runs in a process of its own.
"""

import json
import subprocess
import sys

import pytest
from hub_layouts import LAYOUTS, files_of

import feedline as fl

NAME = "datasets/owner/name"
ROOT = f"hf://{NAME}"


def run(program, given=None):
    command = [sys.executable, "-c", program]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))


CLIENT = """
import json, sys
import huggingface_hub as hf
from huggingface_hub.utils import parse_ratelimit_headers

def error(name, **options):
    try:
        hf.hf_hub_download(name, options.pop("file", "a.txt"), repo_type="dataset", **options)
    except Exception as error:
        return type(error).__name__

files = hf.HfFileSystem()
limit = parse_ratelimit_headers(hf.get_session().get(hf.constants.ENDPOINT).headers)
print(json.dumps({
    "read": {uri: files.read_text(uri) for uri in json.load(sys.stdin)},
    "listed": files.find("datasets/owner/name"),
    "snapshot": hf.snapshot_download("owner/name", repo_type="dataset"),
    "errors": [
        error("owner/gated"),
        error("owner/absent", token="reader"),
        error("owner/name", revision="v9"),
        error("owner/name", file="absent"),
        error("owner/gated", token="reader"),
    ],
    "limit": 0 < limit.remaining < 1000,
}))
"""


def test_huggingface_hub_agrees_and_its_download_is_used(hub, monkeypatch):
    files = {"a.txt": b"large\n", "b c/d@é.json": b'{"text": "small"}\n', "b c/e/f.txt": b"deep\n"}
    hub.page_size, hub.limit, hub.tokens = 2, (1000, 300), {"reader"}
    hub.push(NAME, files)
    hub.push(NAME, {"a.txt": b"proposed"}, "refs/pr/1")
    hub.push("owner/model", {"a.txt": b"weights"}, "x/y")
    hub.push("datasets/owner/gated", files)
    gated = hub.repository("datasets/owner/gated")
    gated.access, gated.readers = "gated", {"reader"}
    uris = [f"{ROOT}/{name}" for name in files]
    uris += [f"{ROOT}@refs/pr/1/a.txt", "hf://owner/model@x%2Fy/a.txt"]
    theirs = run(CLIENT, uris)
    assert theirs["listed"] == [f"{NAME}/{name}" for name in files] and theirs["limit"]
    assert [name and name.removeprefix("Remote") for name in theirs["errors"]] == [
        "GatedRepoError",
        "RepositoryNotFoundError",
        "RevisionNotFoundError",
        "EntryNotFoundError",
        None,
    ]
    hub.clear()
    assert theirs["read"] == {uri: fl.open(uri, "r").read() for uri in uris}
    assert hub.downloaded.total() == len("proposed" + "weights")

    hub.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert [row["text"] for row in fl.lines(f"{ROOT}/**/*.txt", stream=False)] == ["large", "deep"]
    assert fl.local_path(uris[0]) == f"{theirs['snapshot']}/a.txt" and not hub.statuses


def test_huggingface_hub_is_asked_for_a_login_that_expires(hub, tmp_path):
    hub.push(NAME, {"a.txt": b"a"})
    hub.tokens.add("hf_oauth_1")
    (tmp_path / "huggingface").mkdir()
    (tmp_path / "huggingface/token").write_text("hf_oauth_1")
    program = f"""
import json, sys, feedline as fl
print(json.dumps([fl.open("{ROOT}/a.txt", "r").read(), "huggingface_hub" in sys.modules]))
"""
    assert run(program) == ["a", True] and hub.tokens_seen == {"hf_oauth_1"}


DATASETS = """
import json, sys
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # which would ask another host

print(json.dumps([
    [row["text"] for row in datasets.load_dataset(name, config, split=split, streaming=True)]
    for name, config, split in json.load(sys.stdin)
]))
"""


@pytest.mark.frameworks
def test_datasets_chooses_the_same_files(hub):
    asked, expected = [], []
    for number, name in enumerate(LAYOUTS):
        hub.push(f"datasets/owner/set{number}", files_of(name))
        asked += [(f"owner/set{number}", *choice) for choice in LAYOUTS[name].splits]
        expected += LAYOUTS[name].splits.values()
    assert run(DATASETS, asked) == expected
