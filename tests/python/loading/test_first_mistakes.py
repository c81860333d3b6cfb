"""What someone who knows PyTorch gets wrong at first is one line that names the remedy."""

import inspect

import manual_data
import numpy as np
import pyarrow as pa
import pytest
from frameworks import optional
from PIL import Image

import feedline as fl
from feedline import ops

torch, pd, datasets = optional("torch"), optional("pandas"), optional("datasets")

COCO = "coco/annotations/instances_train2017.json"
PARQUET = "pets/data/train-00000-of-00001.parquet"
# A path, the sources that may take it, and the one to be named.
PATHS = [
    (COCO, "lines", "fl.coco("),
    ("train.csv", "manifest lines", "fl.manifest("),
    (PARQUET, "parquet lines", "fl.parquet("),
    ("shards/train-000.tar", "webdataset lines", "fl.webdataset("),
    ("photos", "image_folder yolo lines", "fl.image_folder("),
    ("actions", "video_folder audio_folder", "fl.video_folder("),
    ("sounds", "audio_folder lines", "fl.audio_folder("),
    ("people/data.yaml", "yolo lines", "fl.yolo("),
    ("images.npy", "tokens lines", "fl.arrays("),
]
SOURCES = [
    *("image_folder", "audio_folder", "video_folder", "manifest", "parquet", "arrow", "yolo"),
    *("webdataset", "tfrecord", "lmdb", "lines", "tokens"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return manual_data.write(tmp_path_factory.mktemp("mistakes"))


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture
def photos():
    return fl.image_folder("photos")


def message(call, *args, raises=(TypeError, ValueError, OSError), **kwargs):
    with pytest.raises(raises) as caught:
        call(*args, **kwargs)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def failure(data):
    return message(fl.Loader(data).peek, raises=fl.SampleError)


# ---- Arguments and names ----

TORCH_ARGUMENTS = {
    "dataset": "feedline.torch.DataLoader",
    "batch_size": "data.batch(32)",
    "shuffle": "data.shuffle()",
    "sampler": "weighted()",
    "batch_sampler": "bucket()",
    "num_workers": "threads=",
    "collate_fn": "data.batch(32).map(function)",
    "drop_last": "data.batch(32, drop_last=True)",
    "worker_init_fn": "rng",
    "multiprocessing_context": "leave it out",
    "generator": "seed=0",
    "prefetch_factor": "prefetch=",
    "persistent_workers": "leave it out",
    "pin_memory_device": "pin_memory=True",
    "in_order": "leave it out",
}


@pytest.mark.parametrize(("name", "remedy"), TORCH_ARGUMENTS.items())
def test_an_argument_of_pytorchs_loader(photos, name, remedy):
    said = message(fl.Loader, photos, raises=TypeError, **{name: 2})
    assert said.startswith(f"fl.Loader takes no {name}; ")
    assert remedy in said


def test_several_such_arguments_are_all_named(photos):
    said = message(fl.Loader, photos, batch_size=2, shuffle=True, seed=1, num_workers=2)
    assert said.startswith("fl.Loader takes no batch_size (nor shuffle, num_workers); ")
    assert "data.batch(32)" in message(fl.Loader, photos, 32)


def test_other_mistakes_keep_their_own_errors(photos):
    assert "unexpected keyword argument 'colour'" in message(fl.Loader, photos, colour=1)
    assert "as_tuple takes a tuple" in message(fl.Loader, photos, as_tuple="image")
    assert "has no attribute 'colour'" in message(getattr, photos, "colour", raises=AttributeError)
    assert fl.arrays(transform=np.eye(3), shuffle=np.arange(3))[2]["shuffle"] == 2
    assert "takes no" not in message(fl.arrays, transform=np.eye(3), x=object())


@pytest.mark.frameworks
def test_each_loader_knows_all_the_arguments_of_the_other(photos):
    from feedline.torch import DataLoader

    ours, theirs = (set(inspect.signature(each).parameters) for each in (fl.Loader, DataLoader))
    assert theirs - ours == set(TORCH_ARGUMENTS)
    for name in ours - theirs:
        assert f"DataLoader takes no {name}; " in message(DataLoader, [1], **{name: 1})
    assert "fl.from_python(dataset)" in message(DataLoader, [1], on_error="skip")
    assert "come from fl.Loader(data)" in message(list, DataLoader(photos.batch(2)))


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda _: [1, 2], "fl.from_python(data)"),
        (lambda _: "photos", "fl.image_folder("),
        (lambda _: "nowhere", "open it with a source"),
        (lambda _: np.zeros(3), "fl.arrays(x="),
        (lambda _: {"x": [1]}, "fl.arrays(**columns)"),
        (lambda _: pa.table({"x": [1]}), "fl.arrow(table)"),
        (lambda data: data.split([0.5, 0.5]), "train, val = "),
        (lambda data: data.shuffle, "call it"),
    ],
)
def test_a_loader_is_given_no_dataset(photos, make, remedy):
    assert remedy in message(fl.Loader, make(photos), raises=TypeError)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda data: data.shuffle(True), "call data.shuffle()"),
        (lambda data: data.shuffle(seed=1), "seed=0)"),
        (lambda data: data.batch(batch_size=2), "data.batch(32)"),
        (lambda data: data.batch(2, shuffle=True), "data.shuffle().batch(32)"),
        (lambda data: data.map(dict, batched=True), "data.batch(32).map(function)"),
        (lambda data: data.map(dict, num_proc=2), 'mode="process"'),
        (lambda data: data.class_to_idx, "data.classes"),
        (lambda data: data.targets, 'data.keep("label")'),
        (lambda data: setattr(data, "transform", len), "would ignore its transform; add the work"),
        (lambda data: fl.Loader(data).dataset, "len(data)"),
        (lambda data: fl.Loader(data).sampler, "loader.set_epoch(n)"),
        (lambda _: fl.DataLoader, "from feedline.torch import DataLoader"),
        (lambda _: fl.Dataset([1]), "made by a source"),
        (lambda _: ops.RandomResizedCrop, "ops.random_resized_crop(...)"),
        (lambda _: fl.image_folder("photos", len), "not a transform; add the work with map()"),
        (lambda _: fl.arrays(x=[1], transform=len), "add the work with map()"),
        (lambda _: fl.arrays(np.zeros(3), np.zeros(3)), "fl.arrays(x=inputs, y=labels)"),
    ],
)
def test_a_habit_from_another_library(photos, mistake, remedy):
    assert remedy in message(mistake, photos, raises=(TypeError, AttributeError))


@pytest.mark.parametrize("source", [*SOURCES, "files", "coco", "from_python", "parallel_text"])
def test_a_source_is_given_a_transform(source):
    said = message(getattr(fl, source), "photos", transform=len, raises=TypeError)
    assert said.startswith(f"{source} takes no transform; add the work with map()")


@pytest.mark.parametrize("limit", [float("inf"), float("-inf"), float("nan"), -1, "lots"])
def test_a_cache_limit_that_is_no_size(photos, limit):
    assert 'such as 5_000_000 or "20GB"' in message(photos.cache, limit=limit, raises=ValueError)


def test_a_split_in_the_syntax_of_load_dataset():
    assert "select()" in message(fl.parquet, "pets", split="train[:50%]")
    assert "fl.concat" in message(fl.parquet, "pets", split="train+test")
    assert "select()" not in message(fl.parquet, "pets", split="other")


# ---- The wrong source ----


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "readers", "remedy"), PATHS)
def test_every_source_names_the_right_one(path, readers, remedy):
    for source in set(SOURCES) - set(readers.split()):
        assert remedy in message(getattr(fl, source), path), source


def test_patterns_lists_and_second_arguments_are_recognised():
    assert "fl.webdataset(" in message(fl.parquet, "shards/*.tar")
    assert "fl.parquet(" in message(fl.webdataset, shards=[PARQUET])
    assert "fl.manifest(" in message(fl.coco, "photos", "train.csv")
    assert "with files()" in message(fl.image_folder, "photos/cats")


def test_a_uri_is_recognised_by_its_name_and_keeps_its_own_error(serve):
    url = serve(lambda _: (200, b"path,label\n" * 100))
    said = message(fl.parquet, f"{url}/train.csv?token=secret")
    assert "not a Parquet file" in said
    assert "fl.manifest(" in said
    assert "secret" not in said


def test_the_right_source_keeps_its_own_error(tmp_path):
    (tmp_path / "0.parquet").write_bytes(b"damaged, and no Parquet")
    for number in range(5):
        (tmp_path / f"{number}.jpg").touch()
    assert message(fl.parquet, tmp_path / "*.parquet").endswith("not a Parquet file")
    assert "fl." not in message(fl.parquet, tmp_path)
    assert "fl." not in message(fl.parquet, "missing.csv", raises=FileNotFoundError)
    assert "there is no column 'path'" in message(fl.manifest, "train.csv")


def test_a_source_that_opens_anything_names_the_right_one_at_the_first_sample():
    assert "fl.parquet(" in failure(fl.lines(PARQUET))


@pytest.mark.frameworks
def test_objects_of_other_libraries():
    frame, rows = pd.read_csv("train.csv"), datasets.Dataset.from_dict({"x": [1]})
    tensors = torch.utils.data.TensorDataset(torch.zeros(3))
    for given, readers, remedy in [
        (frame, {"manifest", "arrow"}, "fl.arrow(table), or fl.manifest("),
        (rows, {"arrow"}, "fl.arrow(dataset)"),
        (datasets.DatasetDict(train=rows), {"arrow"}, 'fl.arrow(dataset["train"])'),
        (tensors, set(), "feedline.torch.DataLoader"),
        (torch.utils.data.DataLoader(tensors), set(), "takes the same arguments"),
    ]:
        for source in {*SOURCES, "arrays", "Loader"} - readers:
            assert remedy in message(getattr(fl, source), given, raises=TypeError), source
    assert "fl.arrow(table)" in failure(fl.from_python(frame))
    assert "fl.manifest" in failure(fl.files(frame))


def test_the_folder_above_the_splits(folder):
    assert f"such as {folder}/imagenet/train," in message(fl.image_folder, "imagenet")
    assert fl.image_folder("imagenet", "own").classes == ["train", "val"]


# ---- A step that is left out ----


def recordings(**options):
    return fl.manifest("utterances.csv", label=None, **options)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda data: data.map(ops.resize(8)), "put decode_image() before it"),
        (lambda data: data.map(ops.decode_image), "ops.decode_image(...)"),
        (lambda _: ops.compose([ops.random_horizontal_flip]), "ops.random_horizontal_flip(...)"),
        (lambda data: data.map(ops.decode_image(), ops.mixup(num_classes=3)), "after batch()"),
        (lambda _: fl.files("photos").map(ops.decode_image()), 'decode_image(field="data")'),
        (lambda _: fl.webdataset("shards/*.tar").map(ops.resize(8)), 'decode_image(field="jpg")'),
        (lambda _: fl.video_folder("actions").map(ops.resize(8)), "decode_video()"),
        (lambda _: recordings().map(ops.decode_audio()), 'give manifest into="data"'),
        (lambda _: recordings(into="data").map(ops.whisper_features()), "start with decode_audio("),
        (lambda _: fl.parquet("voices.parquet").map(ops.decode_audio()), 'field="audio"'),
    ],
)
def test_a_step_is_left_out(photos, mistake, remedy):
    assert remedy in message(mistake, photos)


def test_a_function_meets_an_image_that_is_not_decoded(photos):
    for function in (lambda s: {"x": s["image"] / 255}, lambda s: Image.fromarray(s["image"])):
        assert "until ops.decode_image()" in failure(photos.map(function))
    assert "decode_image" not in failure(photos.map(lambda s: s["colour"]))
    assert "decode_image" not in failure(photos.map(ops.decode_image(), lambda _: b"" / 2))


def test_recordings_are_decoded_as_images():
    said = failure(recordings().map(ops.decode_image()))
    assert said.endswith('use ops.decode_audio(), and give manifest into="data"')
