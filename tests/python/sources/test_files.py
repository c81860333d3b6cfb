"""files, file_name and read_file. Most files here hold their own names."""

import csv
import gzip
import json
import os
import pickle
import runpy
import shutil
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import coco_files
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from pipelines import encoded, write_folder
from record_files import of_pixels, write_datums
from tars import tar_bytes

import feedline as fl
from feedline import ops

NAMES = ["007.jpg", "a b[1].JPG", "a/b.png", "b.tar.gz", "notes.txt", "{é}.jpg"]


def put(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "in", [*NAMES, ".DS_Store", "__MACOSX/._007.jpg", "a/Thumbs.db"])


def column(data, name, **options):
    with fl.Loader(data.batch(4), seed=0, **options) as loader:
        return [value for batch in loader for value in batch[name]]


def names(data):
    return [os.fsdecode(value) for value in column(data, "data")]


# ---- files ----


def test_a_folder_gives_its_files_sorted_and_without_junk(folder):
    data = fl.files(folder)
    assert names(data) == NAMES
    assert column(data, "path") == [str(folder / name) for name in NAMES]
    assert str(folder) in data.explain()


def test_patterns_and_extensions_choose_files(folder):
    assert names(fl.files(folder / "*.jpg")) == ["007.jpg", "{é}.jpg"]
    assert names(fl.files(folder / "**/*.png")) == ["a/b.png"]
    assert names(fl.files(folder, extensions=".jpg")) == ["007.jpg", "a b[1].JPG", "{é}.jpg"]
    assert names(fl.files(folder, extensions=["images", ".txt"])) == NAMES[:3] + NAMES[4:]


@pytest.mark.parametrize("kind", [list, iter, np.array])
def test_a_list_keeps_its_order_and_its_repeats(folder, monkeypatch, kind):
    monkeypatch.chdir(folder)
    listed = [*reversed(NAMES), NAMES[0]]
    data = fl.files(kind([*listed, "a", "*.txt"]))
    monkeypatch.chdir("/")
    assert names(pickle.loads(pickle.dumps(data))) == [*listed, "a/b.png", "notes.txt"]


def test_names_may_be_any_bytes_or_look_like_part_of_a_set(tmp_path):
    listed = ["page-2-of-9.jpg", os.fsdecode(b"\xff.jpg")]
    data = fl.files(put(tmp_path, listed))
    assert [Path(path).name for path in column(data, "path")] == names(data) == listed


def test_what_gives_no_file_is_refused(folder):
    (folder / "empty").mkdir()
    for paths in (folder / "absent", folder / "*.gif", folder / "empty"):
        with pytest.raises(FileNotFoundError, match=str(folder)):
            fl.files(paths)
    with pytest.raises(FileNotFoundError, match=r"none of the 6 files, such as .*007\.jpg"):
        fl.files(folder, extensions=".wav")
    with pytest.raises(ValueError, match="no files were given"):
        fl.files([])
    with pytest.raises(ValueError, match="not 'jpg'"):
        fl.files(folder, extensions="jpg")


@pytest.mark.filterwarnings("ignore")
def test_a_missing_file_of_a_list_follows_on_error(folder):
    data = fl.files([folder / "007.jpg", folder / "gone.jpg", folder / "notes.txt"])
    with pytest.raises(fl.SampleError, match=r"gone\.jpg"):
        names(data)
    assert column(data, "data", on_error="skip") == [b"007.jpg", b"notes.txt"]


@pytest.mark.parametrize("name", ["a[1].jpg", "a?.jpg", "a{1,2}.jpg", "a\\1.jpg", "a1.jpg::a2.jpg"])
def test_a_missing_file_of_a_list_matches_no_other(tmp_path, monkeypatch, name):
    monkeypatch.chdir(put(tmp_path, ["a1.jpg", "a2.jpg"]))
    data = fl.files([name, "a{1..2}.jpg"])
    assert len(data) == 3
    with pytest.raises(fl.SampleError, match="cannot open"):
        data[0]
    with pytest.raises(FileNotFoundError):
        fl.files([tmp_path / name])
    put(tmp_path, [name])
    assert names(data) == [name, "a1.jpg", "a2.jpg"]


def test_a_state_resumes_on_moved_files_but_not_on_others(folder, tmp_path):
    def loader(root):
        return fl.Loader(fl.files(root).shuffle().batch(2), seed=1)

    first = loader(folder)
    head = [value for batch in islice(first, 1) for value in batch["data"]]
    moved = loader(shutil.copytree(folder, tmp_path / "moved"))
    moved.load_state_dict(first.state_dict())
    assert sorted(map(bytes.decode, head + [v for batch in moved for v in batch["data"]])) == NAMES
    (folder / "007.jpg").rename(folder / "008.jpg")
    with pytest.raises(ValueError, match="data"):
        loader(folder).load_state_dict(first.state_dict())


def test_a_bucket_gives_what_a_disk_does(folder, bucket):
    bucket.put_folder(folder, "in")
    root = f"s3://{bucket.name}/in"
    assert names(fl.files(root)) == names(fl.files(root + "/")) == NAMES
    assert names(fl.files(root + "/*.jpg")) == ["007.jpg", "{é}.jpg"]
    listed = [f"{root}/{name}" for name in reversed(NAMES)]
    assert column(fl.files(listed), "path") == listed
    assert names(fl.files(listed)) == NAMES[::-1]
    beside = ops.read_file(suffix=".txt", into="text", text=True, missing="none")
    assert column(fl.files(root).map(beside), "text") == [*[None] * 4, "notes.txt", None]


def test_storage_options_reach_every_read_and_no_name(folder, minio):
    bucket = minio.make_bucket()
    bucket.put_folder(folder, "in")
    settings = servers.environment_for(minio.url)
    options = {
        "endpoint_url": minio.url,
        "key": settings["AWS_ACCESS_KEY_ID"],
        "secret": settings["AWS_SECRET_ACCESS_KEY"],
    }
    root = f"s3://{bucket.name}/in"
    data = fl.files(root, storage_options=options)
    assert column(data, "path") == file_names(data) == [f"{root}/{name}" for name in NAMES]
    assert names(data.map(ops.read_file("{path}"))) == names(data.map(ops.read_file())) == NAMES
    listed = fl.arrays(file=NAMES).map(ops.read_file("{file}", root=root, storage_options=options))
    assert names(pickle.loads(pickle.dumps(listed))) == NAMES
    assert "~" not in data.explain() + listed.explain()


def test_the_example_writes_names_and_predictions(tmp_path):
    colours = {f"{row}, shot.png": row % 3 for row in range(5)}
    for name, colour in colours.items():
        (tmp_path / name).write_bytes(
            encoded(np.tile(255 * np.eye(3, dtype="u1")[colour], (9, 9, 1)), "PNG")
        )
    put(tmp_path, ["README.txt"])
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/predict.py"))
    example["main"](tmp_path, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        written = {Path(row["path"]).name: int(row["prediction"]) for row in csv.DictReader(file)}
    assert written == colours


# ---- file_name ----


def file_names(data, part="full", **options):
    return column(data.map(ops.file_name(part=part)).keep("name"), "name", **options)


def test_every_source_of_images_has_their_paths(tmp_path):
    paths = sorted(map(str, write_folder(tmp_path / "f", 6).rglob("*.jpg")))
    (tmp_path / "m.csv").write_text("\n".join(["path", *paths]))
    for data in (fl.image_folder(tmp_path / "f"), fl.manifest(tmp_path / "m.csv", label=None)):
        assert file_names(data) == file_names(data, "path") == paths
        assert file_names(data.map(ops.decode_image()).cache(), "stem") == [
            f"{i:04}" for i in range(6)
        ]
    (tmp_path / "c").mkdir()
    document = coco_files.document([(20, 20)] * 3)
    images = sorted(document["images"], key=lambda image: image["id"])
    data = fl.coco(*coco_files.write(tmp_path / "c", document))
    assert sorted(file_names(data, "name")) == sorted(image["file_name"] for image in images)


@pytest.mark.parametrize("stream", [False, True])
def test_a_record_has_its_shard_and_its_place(tmp_path, stream):
    (tmp_path / "a.tar").write_bytes(tar_bytes([("x/1.bin", b"1"), ("x/2.bin", b"2")]))
    (tmp_path / "b.txt").write_text("one\ntwo\n")
    tar, text = (
        fl.webdataset(tmp_path / "a.tar", stream=stream),
        fl.lines(tmp_path / "b.txt", stream=stream),
    )
    assert file_names(tar) == [f"{tmp_path}/a.tar:x/1", f"{tmp_path}/a.tar:x/2"]
    assert file_names(text) == [f"{tmp_path}/b.txt@0", f"{tmp_path}/b.txt@4"]
    assert file_names(tar, "path") == [f"{tmp_path}/a.tar"] * 2
    assert file_names(text, "stem") == ["b", "b"]


def test_a_row_of_parquet_has_its_file_and_may_name_another(folder):
    pq.write_table(pa.table({"file": NAMES, "unused": NAMES}), folder / "t.parquet")
    data = fl.parquet(folder / "t.parquet")
    assert file_names(data, "name") == ["t.parquet"] * len(NAMES)
    assert len(set(file_names(data))) == len(NAMES)
    assert names(data.map(ops.read_file("{.parent}/{file}")).keep("data")) == NAMES


def test_names_outlast_flat_map_and_worker_processes(folder, forking):
    data = fl.files(folder, extensions=".jpg")
    wanted = ["007.jpg", "a b[1].JPG", "{é}.jpg"]
    assert file_names(data.map(lambda sample: sample, mode="process"), "name") == wanted
    assert file_names(data.as_stream(), "name") == wanted
    doubled = data.flat_map(lambda sample: [sample, sample])
    assert file_names(doubled, "name") == sorted(wanted * 2)


def test_a_cached_record_keeps_its_file(tmp_path):
    write_datums(tmp_path / "db", [of_pixels(np.zeros((2, 2, 3), "u1"))])
    data = fl.lmdb(tmp_path / "db").cache(store="memory")
    assert file_names(data, "name") == file_names(data, "name") == ["data.mdb"]


def test_names_stay_with_their_samples_through_select_concat_and_mix(folder, tmp_path):
    parts = fl.files(folder).select([4, 0]), fl.files(put(tmp_path / "more", ["x", "y"]))
    for data in (fl.concat(*parts).shuffle(), fl.mix(parts, num_samples=12)):
        data = data.map(lambda sample: sample, ops.file_name(part="name"))
        assert column(data, "name") == names(data)
        assert set(names(data)) == {"notes.txt", "007.jpg", "x", "y"}


def test_a_source_without_files_and_a_taken_name_are_refused(folder):
    with pytest.raises(fl.SampleError, match="file_name: the sample does not come from one file"):
        file_names(fl.arrays(x=np.arange(2)))
    with pytest.raises(ValueError, match="a field 'path' already"):
        fl.files(folder).map(ops.file_name("path"))


# ---- read_file ----


@pytest.mark.parametrize(
    "template",
    [
        "{.stem}.png",
        "{.parent.name}/{.name}",
        "x{.suffix}",
        "{{{n}}}/{n:04d}_{id}",
        "{p.parent}/{p.stem}-{p.suffix}",
    ],
)
def test_a_template_means_what_it_does_in_python(folder, tmp_path, template):
    rows = [(folder / name, row * 1999 - 7, f"{row:03}") for row, name in enumerate(NAMES)]
    wanted = [
        template.replace("{.", "{0.").format(own, n=n, id=id, p=Path(own.name))
        for own, n, id in rows
    ]
    lines = [f"{own},{n},{id},{own.name}" for own, n, id in rows]
    (tmp_path / "m.csv").write_text("\n".join(["path,n,id,p", *lines]))
    data = fl.manifest(tmp_path / "m.csv", label=None)
    assert names(data.map(ops.read_file(template, root=put(tmp_path / "out", wanted)))) == wanted


def test_replace_changes_the_last_match_and_suffix_the_extension(tmp_path):
    put(tmp_path, ["hr/hr/a.b.jpg", "hr/hr/c.d/e", "hr/lr/a.b.png", "hr/lr/c.d/e.png"])
    data = fl.files(tmp_path / "hr/hr")
    low = ops.read_file(replace=("/hr/", "/lr/"), suffix=".png")
    assert names(data.map(low)) == ["hr/lr/a.b.png", "hr/lr/c.d/e.png"]
    with pytest.raises(fl.SampleError, match=r"a\.b\.jpg: this has no '/images/' to replace"):
        names(data.map(ops.read_file(replace=("/images/", "/masks/"))))


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{.stem}", "a.v2.txt"),
        ("{.name}", "a.v2.txt"),
        ("{.stem}.jpg", "a.v2.txt"),
        ("{.stem}_x{.suffix}", "a.v2_x.txt"),
        ("{.stem}_x", "a.v2_x.txt"),
        ("{.parent.name}", "set.1.txt"),
    ],
)
def test_suffix_cuts_no_stem_short(tmp_path, template, wanted):
    put(tmp_path, ["set.1/a.v2.png", "a.txt", "set.txt", wanted])
    op = ops.read_file(template, root=tmp_path, suffix=".txt")
    assert names(fl.files(tmp_path / "set.1").map(op)) == [wanted]


@pytest.mark.parametrize("missing", ["raise", "empty"])
def test_a_field_needs_a_root_that_applies(tmp_path, monkeypatch, missing):
    monkeypatch.chdir(put(tmp_path, ["noisy/a", "no/a"]))

    def read(template, **options):
        op = ops.read_file(template, missing=missing, **options)
        return column(
            fl.files("noisy").map(ops.file_name(part="name"), op), "data", on_error="skip"
        )

    assert read("{path.name}", root="no") == read("no/{name}", root=".") == [b"no/a"]
    assert read("{path}", root="noisy") == read("{path}", root="/") == [b"noisy/a"]
    with pytest.raises(fl.SampleError, match="lies outside root"):
        read("{path}", root="no")
    with pytest.raises(fl.SampleError, match="give root="):
        read("{name}")


def test_missing_files_do_not_hide_a_missing_folder(folder):
    for path, root in [
        ("{.stem}", folder / "b"),
        ("b/{.stem}", folder),
        (folder / "b/{.stem}", None),
    ]:
        with pytest.raises(FileNotFoundError, match=f"the folder {folder}/b"):
            fl.files(folder).map(ops.read_file(path, root=root, missing="none"))


@pytest.mark.parametrize("stream", [False, True])
def test_records_do_not_share_the_file_beside_their_shard(tmp_path, stream):
    put(tmp_path, ["a.txt", "1.txt"])
    (tmp_path / "a.tar").write_bytes(tar_bytes([("1.bin", b"1")]))
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    tar, table = (
        fl.webdataset(tmp_path / "a.tar", stream=stream),
        fl.parquet(tmp_path / "a.parquet"),
    )
    for data in (tar, table.as_stream() if stream else table):
        with pytest.raises(fl.SampleError, match="every record of this shard"):
            names(data.map(ops.read_file(suffix=".txt")))
    assert names(tar.map(ops.read_file("{.parent}/{__key__}.txt"))) == ["1.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("end", ["", "\n", " \n\t\n"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, newline, end):
    texts = ["a café, 猫\n\n second line", ""]
    for row, text in enumerate(texts):
        (tmp_path / f"{row}.txt").write_text(text + end, encoding, newline=newline)
    assert column(fl.files(tmp_path).map(ops.read_file(text=True)), "data") == texts


def test_a_legacy_encoding_has_to_be_named(tmp_path):
    (put(tmp_path, ["a.jpg"]) / "a.txt").write_text("café", "cp1252")
    data = fl.files(tmp_path / "a.jpg")
    with pytest.raises(fl.SampleError, match=r"a\.txt: this is not text in UTF-8"):
        data.map(ops.read_file(suffix=".txt", text=True))[0]
    assert data.map(ops.read_file(suffix=".txt", text=True, encoding="cp1252"))[0]["data"] == "café"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_late", [False, True])
def test_a_missing_file_follows_its_rule(tmp_path, is_late):
    data = fl.files(put(tmp_path, ["a.jpg", "b.jpg", "b.txt"]) / "*.jpg")
    data = data.map(lambda sample: sample) if is_late else data

    def read(missing="raise", text=True, **options):
        op = ops.read_file(suffix=".txt", text=text, missing=missing)
        return column(data.map(op), "data", **options)

    with pytest.raises(fl.SampleError, match=r"a\.jpg.*a\.txt: cannot open"):
        read()
    assert read(on_error="skip") == ["b.txt"]
    assert read("empty") == ["", "b.txt"]
    assert read("none", text=False) == [None, b"b.txt"]
    (tmp_path / "a.txt").mkdir()
    with pytest.raises(fl.SampleError, match=r"a\.txt: this is a folder"):
        read("empty")


def test_an_empty_field_names_no_file(folder):
    data = fl.arrays(file=["notes.txt", ""])
    assert column(data.map(ops.read_file("{file}", root=folder, missing="none")), "data") == [
        b"notes.txt",
        None,
    ]
    with pytest.raises(fl.SampleError, match=r"sample 1.*'file' is empty"):
        names(data.map(ops.read_file("{file}", root=folder)))


def test_one_file_may_name_the_next_in_the_same_field(folder):
    (folder / "first").write_text("second\n")
    (folder / "second").write_text("notes.txt\n")
    follow = ops.read_file("{next}", root=folder, into="next", text=True)
    data = fl.arrays(next=["first"]).map(follow, follow, ops.read_file("{next}", root=folder))
    assert data[0] == {"next": "notes.txt", "data": b"notes.txt", "__id__": 0}
    assert names(data) == ["notes.txt"]


def test_a_stream_reads_files_and_resumes(tmp_path):
    wanted = [f"{row:03}.bin" for row in range(40)]
    lines = "".join(json.dumps({"id": row}) + "\n" for row in range(40))
    (put(tmp_path, wanted) / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    data = fl.lines(tmp_path / "a.jsonl.gz").shuffle().map(ops.read_file(tmp_path / "{id:03d}.bin"))
    first, second = (fl.Loader(data.batch(4), seed=0, threads=count) for count in (0, 3))
    batches = list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    got = [value.decode() for batch in [*batches, *second] for value in batch["data"]]
    assert got == names(data) != wanted == sorted(got)


def test_urls_are_encoded_and_keep_their_query(serve, tmp_path):
    def answer(request):
        return (404, b"") if "gone" in request.path else (200, unquote(request.path).encode())

    (tmp_path / "m.csv").write_text("path,id\na b.jpg,c#1\n")
    url = serve(answer)
    data = fl.manifest(tmp_path / "m.csv", label=None, root=f"{url}/x?sig=1")
    beside = data.map(ops.read_file(suffix=".txt"), ops.read_file("{.parent}/m/{id}", into="mask"))
    assert beside[0]["data"] == b"/x/a b.txt?sig=1"
    assert beside[0]["mask"] == b"/x/m/c#1?sig=1"
    assert names(data.map(ops.read_file("{.stem}", root=f"{url}/y"))) == ["/y/a b"]
    assert file_names(data, "name") == ["a b.jpg"]
    assert data.map(ops.read_file(url + "/gone/{id}", missing="none"))[0]["data"] is None


def test_the_file_is_fetched_before_any_work_on_the_sample(serve):
    """Were it asked for in a second round, the bad text before it would be found first."""
    url = serve(lambda request: (404, b"") if "gone" in request.path else (200, b"\xff"))
    data = fl.files([url + "/a"]).map(ops.read_file(text=True), ops.read_file("{}.gone", into="b"))
    with pytest.raises(fl.SampleError, match=r"a\.gone: the object does not exist"):
        names(data)


@pytest.mark.parametrize("threads", [0, 3])
def test_ranks_take_equal_steps_and_each_file_once(tmp_path, threads):
    stems = [f"{row:02}" for row in range(11)]
    put(tmp_path, [stem + suffix for stem in stems for suffix in (".jpg", ".txt")])
    data = fl.files(tmp_path / "*.jpg").shuffle()
    data = data.map(ops.file_name(part="stem"), ops.read_file(suffix=".txt", text=True)).batch(2)
    ranks = [
        list(fl.Loader(data, seed=0, threads=threads, rank=rank, world_size=2)) for rank in (0, 1)
    ]
    assert len(ranks[0]) == len(ranks[1])
    pairs = [
        (name, text)
        for batch in ranks[0] + ranks[1]
        for name, text, is_valid in zip(
            batch["name"], batch["data"], batch["__valid__"], strict=True
        )
        if is_valid
    ]
    assert sorted(pairs) == [(stem, stem + ".txt") for stem in stems]


def test_cache_keeps_the_results_in_memory(folder):
    data = fl.files(folder).map(ops.read_file(into="again"))
    assert "cache(store=memory)" in data.cache().explain()
    assert column(data.cache(), "again") == column(data, "data")
    with pytest.raises(ValueError, match="Put it after cache"):
        data.cache(store="disk")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "a.txt"}, "every sample would read the same file"),
        ({"path": "{id"}, "has no partner"),
        ({"path": "{id:6d}"}, "a width that zeros fill"),
        ({"path": "{absent}"}, "there is no field 'absent'"),
        ({"path": "{data}"}, "'data' is bytes"),
        ({"root": "clean"}, "root has no effect"),
        ({"path": "{.parent}/a", "root": "clean"}, "root has no effect"),
        ({"path": "/a/{.name}", "root": "clean"}, "root has no effect"),
        ({"path": "masks/{.name}"}, "give root="),
        ({"path": "{path.stem}.txt"}, "give root="),
        ({"path": "{path}", "suffix": ".txt"}, "whether 'path' has an extension"),
        ({"suffix": "txt"}, "an extension such as"),
        ({"replace": "a"}, "the old text and the new"),
        ({"text": True, "encoding": "nonsense"}, "cannot decode"),
        ({"missing": "skip"}, "missing"),
    ],
)
def test_a_wrong_call_is_refused_at_once(folder, arguments, message):
    with pytest.raises(ValueError, match=message):
        fl.files(folder).map(ops.read_file(**arguments))
