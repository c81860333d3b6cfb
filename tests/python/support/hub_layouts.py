"""Ways to lay a dataset out, and the files that each configuration and split then has."""

import json
from typing import NamedTuple


class Layout(NamedTuple):
    splits: dict  # the files, in order, by configuration and split
    unused: tuple = ()
    card: str = ""
    overrides: str = ""


LAYOUTS = {
    "shards": Layout(
        {
            (None, "train"): [f"data/train-0000{n}-of-00002.jsonl" for n in range(2)],
            (None, "test"): ["data/test-00000-of-00001-9f3a.jsonl"],
            ("default", "extra"): ["data/extra-00000-of-00001.jsonl"],
        },
        ("train.jsonl",),
    ),
    "folders": Layout(
        {
            (None, "train"): ["train/a.jsonl", "train/b/c.jsonl", "x/my_training-1/test.jsonl"],
            (None, "validation"): ["dev/a.jsonl", "val2/a.jsonl"],
            (None, "test"): ["a/eval/b.jsonl"],
        },
        ("test.jsonl", "trains/a.jsonl", "train/.a.jsonl", "train/__x/a.jsonl", "train/a.png"),
    ),
    "names": Layout(
        {
            (None, "train"): ["b/train1.jsonl", "train.jsonl", "a train.jsonl"],
            (None, "validation"): ["x.valid.jsonl"],
            (None, "test"): ["my_test_file.jsonl"],
        },
        ("contest.jsonl", "Train.jsonl", "train.txt", ".hidden/train.jsonl"),
    ),
    "one split": Layout(
        {(None, "train"): ["a.json", "b/c,d.jsonl", "e.jsonl"]}, ("config.json", "notes.txt")
    ),
    "card": Layout(
        {
            (None, "train"): ["en/z.jsonl", "en/a-1.jsonl", "en/a-2.jsonl"],
            ("en", "test"): ["en/held.jsonl"],
            ("de", "train"): ["de/1.jsonl", "de/x/y/2.jsonl"],
            ("2024", "train"): ["new/train.jsonl"],
            ("2024", "test"): ["new/test.jsonl"],
        },
        ("en/a-3.jsonl", "en/b/a-1.jsonl", "de/.git2/1.jsonl"),
        """configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: [en/z.jsonl, "en/a-[!3].jsonl", "en/none*"]
  - split: test
    path: en/h?ld.*
- config_name: de
  data_dir: de
  data_files: "**/*.jsonl"
- config_name: "2024"
  data_dir: new
""",
    ),
    "no default": Layout(
        {("a", "train"): [".a/1.jsonl"], ("b", "train"): ["b.jsonl"]},
        ("old.jsonl",),
        "configs: [{config_name: old, data_files: old.jsonl}]\n",
        "configs: [{config_name: a, data_files: .a/*}, {config_name: b, data_files: [b.jsonl]}]",
    ),
}


def files_of(name):
    """Each holds its own name."""
    layout = LAYOUTS[name]
    names = [*layout.unused, *(each for names in layout.splits.values() for each in names)]
    files = {each: json.dumps({"text": each}).encode() + b"\n" for each in names}
    if layout.card:
        files["README.md"] = f"---\nlicense: mit\n{layout.card}---\n# A dataset\n".encode()
    if layout.overrides:
        files[".huggingface.yaml"] = layout.overrides.encode()
    return files


def publish_for_manual(hub, data):
    """The repositories that the manual's examples name. `data` is the folder of manual_data.py."""
    hub.push("datasets/owner/stories", files_of("card"))
    pets = {f"data/{path.name}": path.read_bytes() for path in (data / "pets/data").iterdir()}
    hub.push("datasets/owner/pets", pets)
    shards = {f"shards/{path.name}": path.read_bytes() for path in (data / "shards").iterdir()}
    for revision in ("main", "v1.0"):
        hub.push("datasets/owner/photos", shards, revision)
