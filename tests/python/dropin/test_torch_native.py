"""Stock datasets run on the engine, give PyTorch's batches, and fall back in any doubt."""

import copy
import functools
import gc
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from stock_datasets import (
    MEAN,
    STD,
    assert_close,
    cifar,
    compare,
    is_native,
    mnist,
    picture,
    write_photos,
)
from torch.utils import data as stock
from torchvision import datasets, models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline.torch import DataLoader, compile_transform
from feedline.torch._native import kept

# Later versions of torchvision also take the name.
BICUBIC = "bicubic" if torch.__version__ >= "2.14" else v1.InterpolationMode.BICUBIC

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:The transform `ToTensor"
)

F32 = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def validation():
    return v1.Compose([v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def training():
    steps = [v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(), v1.ToTensor()]
    return v1.Compose([*steps, v1.Normalize(MEAN, STD)])


def images(batches):
    return torch.cat([batch[0] for batch in batches])


# ---- Values ----

EQUAL = {
    "v1": validation().transforms,
    "v2": [v2.Resize(40), v2.CenterCrop(32), v2.ToImage(), F32, v2.Normalize(MEAN, STD)],
    "lanczos": [v1.Resize((20, 20), v1.InterpolationMode.LANCZOS), v1.ToTensor()],
    "v2 ToTensor": [v2.Resize((20, 30), BICUBIC), v2.ToTensor(), v2.ToPureTensor()],
    "bytes": [v2.Resize((20, 30), Image.NEAREST), v2.PILToTensor()],
    "unscaled": [v1.CenterCrop(100), v2.ToImage(), v2.ToDtype(torch.float32)],
    "crop a tensor": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.CenterCrop(81)],
    "flip last": [*validation().transforms, v1.RandomHorizontalFlip(1.0)],
    "normalize twice": [*validation().transforms, v1.Normalize(torch.tensor([0.5]), 2)],
    "max_size": [v1.Resize(40, max_size=44), v1.CenterCrop(40), v1.ToTensor()],
    "nested": [v2.Compose([torch.nn.Sequential(v1.CenterCrop(9)), v2.Identity()]), v1.ToTensor()],
    "preset": [models.ResNet18_Weights.DEFAULT.transforms(crop_size=32, resize_size=40)],
    "compiled": [compile_transform(validation())],
}


@pytest.mark.parametrize("name", EQUAL)
def test_deterministic_transforms_give_pytorchs_values(photos, name):
    compare(datasets.ImageFolder(photos, v1.Compose(EQUAL[name])), native=True)


def test_half_floats_differ_by_one_rounding_at_most(photos):
    transform = v2.Compose([validation(), v2.ToDtype(torch.bfloat16)])
    compare(datasets.ImageFolder(photos, transform), native=True, atol=2**-6)


DIFFERENT = {
    "Resize": [v2.ToImage(), v2.Resize((20, 20))],
    "RandomResizedCrop": [v1.ToTensor(), v1.RandomResizedCrop(20)],
    "RandomCrop": [*validation().transforms, v1.RandomCrop(32, padding=4)],
    "CenterCrop": [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(100)],
    "float64": [v2.CenterCrop(8), v2.ToImage(), v2.ToDtype(torch.float64, scale=True)],
    "RandomPerspective": [v1.RandomPerspective(), validation()],
    "Lambda": [validation(), v1.Lambda(torch.abs)],
    "Mine": [type("Mine", (v1.CenterCrop,), {})(8), v1.ToTensor()],
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_other_transforms_stay_in_python_and_are_named(photos, name):
    dataset = datasets.ImageFolder(photos, v1.Compose(DIFFERENT[name]))
    assert name in compare(dataset, native=False, atol=0)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (cifar, datasets.CIFAR10),
        (cifar, datasets.CIFAR100),
        (mnist, datasets.MNIST),
        (mnist, datasets.FashionMNIST),
    ],
)
def test_datasets_in_memory(tmp_path, make, kind):
    dataset = make(tmp_path, v1.Compose([v1.ToTensor(), v1.Normalize((0.5,), (0.2,))]), kind)
    compare(dataset, native=True)
    dataset.data, dataset.targets = dataset.data[[3, 1, 4, 5]], torch.tensor([7, 8, 9, 6]).int()
    dataset.transform = v2.Compose([v2.Resize(20), v2.ToImage()])
    compare(dataset, native=True)


def test_imagenet(photos, tmp_path):
    shutil.copytree(photos, tmp_path / "val")
    torch.save(({f"class{i}": (f"name{i}",) for i in range(3)}, []), tmp_path / "meta.bin")
    compare(datasets.ImageNet(tmp_path, "val", transform=validation()), native=True)


@pytest.mark.parametrize("width", [3, 20_000])
def test_tensors_keep_their_types(width):
    wide = torch.rand(13, width + 1)
    types = [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float16, torch.float64]
    columns = [wide[:, :-1], wide[:, -1], *((wide[:, :2] * 9).to(dtype) for dtype in types)]
    compare(stock.TensorDataset(*columns), native=True, atol=0)
    compare(stock.TensorDataset(wide), native=True, atol=0, drop_last=True)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.rand(6, 2, requires_grad=True),
        torch.rand(6, 2, dtype=torch.complex64),
        torch.rand(6, 2, 3).transpose(1, 2),
        tv_tensors.Mask(torch.ones(6, 2, 2)),
    ],
)
def test_unusual_tensors_stay_in_python(tensor):
    compare(stock.TensorDataset(tensor), native=False, atol=0)


def test_tensors_elsewhere_stay_in_python():
    assert "meta" in DataLoader(stock.TensorDataset(torch.empty(4, device="meta"))).explain()


def test_subsets_and_concatenations_keep_each_parts_transform(photos, tmp_path):
    folder = datasets.ImageFolder(photos, validation())
    small = cifar(tmp_path, v1.ToTensor())
    first, _ = stock.random_split(folder, [7, 5])
    parts = [first, stock.Subset(small, torch.tensor([-1, 4, 4])), stock.Subset(folder, []), small]
    whole = stock.ConcatDataset(parts)
    compare(stock.Subset(whole, range(len(whole) - 1, 0, -2)), native=True)
    small.transform = v1.Compose([v1.ToTensor(), torch.abs])
    compare(whole, native=False)


# ---- Arguments and order ----


class Drawn(stock.Sampler):
    """Draws each batch from the generator that the training loop uses too."""

    def __iter__(self):
        return (torch.randint(-12, 12, (1 + step % 4,)) for step in range(9))


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize(
    "make_options",
    [
        lambda: {"shuffle": True},
        lambda: {"shuffle": True, "generator": torch.default_generator},
        lambda: {"sampler": stock.WeightedRandomSampler(range(12), 17)},
        lambda: {"sampler": stock.DistributedSampler(range(12), 2, 1, shuffle=False)},
        lambda: {"batch_sampler": Drawn(), "batch_size": 1},
    ],
)
def test_the_order_and_the_global_generator_are_pytorchs(photos, make_options, workers):
    dataset = datasets.ImageFolder(photos, validation())

    def run(kind):
        torch.manual_seed(3)
        loader = kind(dataset, **{"batch_size": 2} | make_options(), **workers)
        assert kind is stock.DataLoader or is_native(loader)
        return [[*b, torch.rand(1)] for stop in (None, 4, None) for b in islice(loader, stop)]

    assert_close(run(DataLoader), run(stock.DataLoader))


def test_a_bad_index_raises_as_in_pytorch_and_the_pass_goes_on(photos):
    dataset = datasets.ImageFolder(photos, validation())
    batches = iter(DataLoader(dataset, batch_sampler=[[0], [12], [1.0], [-1]], num_workers=1))
    next(batches)
    for error in (IndexError, TypeError):
        with pytest.raises(error):
            next(batches)
    torch.testing.assert_close(next(batches)[0][0], dataset[11][0])


# ---- What changes behaviour ----


def negated(path):
    return datasets.folder.pil_loader(path).point(lambda level: 255 - level)


def subclass(dataset, **members):
    dataset.__class__ = type("Mine", (datasets.ImageFolder,), members)


def wrap(patch, owner, name, change):
    original = getattr(owner, name)
    wrapper = functools.wraps(original)(lambda *args, **kw: change(original(*args, **kw)))
    patch.setattr(owner, name, wrapper)


def step(dataset, index):
    return dataset.transform.transforms[index]


CHANGES = {
    "loader": lambda d, p: setattr(d, "loader", negated),
    "float": lambda d, p: d.samples.__setitem__(0, (d.samples[0][0], 0.0)),
    "__getitem__": lambda d, p: subclass(d, __getitem__=lambda self, i: (torch.ones(1), i)),
    "__getitems__": lambda d, p: setattr(d, "__getitems__", lambda rows: [(i, i) for i in rows]),
    "plain attribute": lambda d, p: subclass(d, loader=property(lambda self: negated)),
    "hook": lambda d, p: step(d, 3).register_forward_hook(lambda m, args, out: -out),
    "forward of its own": lambda d, p: setattr(step(d, 3), "forward", torch.neg),
    "Normalize.forward": lambda d, p: wrap(p, v1.Normalize, "forward", torch.neg),
    "F.normalize": lambda d, p: wrap(p, v1.functional, "normalize", torch.neg),
    "pil_loader": lambda d, p: wrap(p, datasets.folder, "pil_loader", lambda im: im.rotate(9)),
    "MAX_IMAGE_PIXELS": lambda d, p: p.setattr(Image, "MAX_IMAGE_PIXELS", 10**6),
    "collate has": lambda d, p: wrap(p, stock._utils.collate, "collate", lambda batch: batch),
    "default_collate_fn_map": lambda d, p: p.setitem(
        stock._utils.collate.default_collate_fn_map, int, lambda b, **_: torch.tensor(b) + 1
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_passes_sends_the_dataset_to_python(photos, monkeypatch, name):
    dataset = datasets.ImageFolder(photos, validation())
    loader = DataLoader(dataset, 1)
    assert is_native(loader)
    next(iter(loader))
    CHANGES[name](dataset, monkeypatch)
    assert_close(list(loader), list(stock.DataLoader(dataset, 1)), atol=0)
    assert name in loader.explain()
    assert not is_native(loader)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_each_pass_runs_what_the_dataset_says_now(photos, tmp_path, workers):
    folder, small = datasets.ImageFolder(photos, validation()), cifar(tmp_path, v1.ToTensor())
    part = stock.Subset(stock.ConcatDataset([folder, small]), [0, 1, 2, 12, 13])
    loader = DataLoader(part, 4, **workers)
    edits = [
        lambda: None,
        lambda: folder.samples.__setitem__(1, (Path(folder.samples[7][0]), np.int64(99))),
        folder.samples.reverse,
        lambda: setattr(step(folder, 0), "size", 50),
        lambda: small.targets.__setitem__(0, 77),
        lambda: small.data[1].fill(3),
        lambda: part.indices.append(20),
    ]
    for edit in edits:
        edit()
        assert_close(list(loader), list(stock.DataLoader(part, 4)))
        assert is_native(loader)


def test_without_workers_a_change_in_mid_pass_is_seen_at_once(photos):
    def run(kind):
        folder, table = datasets.ImageFolder(photos, validation()), torch.zeros(12, 100_000)
        batches = []
        for batch in kind(folder, 2):
            batches.append(batch)
            step(folder, 1).size = (10 + len(batches),) * 2
        for batch in kind(stock.TensorDataset(table), 2):
            batches.append(batch)
            table += 1
        return batches

    assert_close(run(DataLoader), run(stock.DataLoader))


# ---- Random transforms ----


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_draws_follow_the_seed_and_resume_exactly(photos, workers):
    def make(seed):
        torch.manual_seed(seed)
        return DataLoader(datasets.ImageFolder(photos, training()), 4, **workers)

    loader = make(0)
    first, second = images(loader), images(loader)
    assert not torch.equal(first, second)
    assert not torch.equal(first, images(make(1)))
    for stop in range(3):
        loader = make(0)
        assert torch.equal(first, images(loader))
        head = list(islice(loader, stop))
        state = json.loads(json.dumps(loader.state_dict()))
        resumed = make(5)
        resumed.load_state_dict(state)
        assert torch.equal(second, images(head + list(resumed)))


def test_setting_the_seed_again_repeats_a_pass(photos):
    loader = DataLoader(datasets.ImageFolder(photos, training()), 4)
    passes = [(torch.manual_seed(0), images(loader))[1] for _ in range(2)]
    assert torch.equal(*passes)


@pytest.mark.parametrize("module", [v1, v2])
@pytest.mark.parametrize(
    "options", [{"padding": (1, 0, 2, 1), "fill": 9}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_random_crops_and_flips_give_torchvisions_outcomes(tmp_path, module, options):
    steps = [module.RandomCrop(32, **options), module.RandomHorizontalFlip(), module.PILToTensor()]
    dataset = stock.Subset(cifar(tmp_path, module.Compose(steps)), [0] * 250)
    assert is_native(DataLoader(dataset))
    torch.manual_seed(0)
    ours, theirs = (
        images(kind(dataset, 50)).unique(dim=0) for kind in (DataLoader, stock.DataLoader)
    )
    assert torch.equal(ours, theirs)


def test_random_resized_crops_have_torchvisions_distribution(tmp_path):
    crop = v2.RandomResizedCrop(4, scale=(0.2, 0.6), ratio=(1.2, 2))
    dataset = cifar(tmp_path, v2.Compose([v2.ToImage(), crop]))
    dataset.data[0, :, :, 0], dataset.data[0, :, :, 1] = np.mgrid[:256:8, :256:8]
    dataset = stock.Subset(dataset, [0] * 600)
    assert is_native(DataLoader(dataset))
    torch.manual_seed(0)
    ours, theirs = (images(kind(dataset, 100)).float() for kind in (DataLoader, stock.DataLoader))
    # The ramps make each pixel say where it came from. A mean's standard error is under 2.
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), rtol=0, atol=8)
    torch.testing.assert_close(ours.std(0), theirs.std(0), rtol=0, atol=6)


# ---- Bad files ----


@pytest.fixture
def damaged(photos, tmp_path):
    """A dataset, and the path of its sixth file."""
    dataset = datasets.ImageFolder(shutil.copytree(photos, tmp_path / "copy"), validation())
    return dataset, Path(dataset.samples[6][0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-200]),
        lambda path: path.write_bytes(b"<html>"),
        Path.unlink,
    ],
)
def test_a_bad_file_raises_pytorchs_exception_with_its_name(damaged, damage):
    dataset, path = damaged
    damage(path)
    with pytest.raises(OSError) as theirs:
        list(stock.DataLoader(dataset, 4))
    batches = iter(DataLoader(dataset, 4))
    next(batches)
    with pytest.raises(OSError) as ours:
        next(batches)
    assert ours.type is theirs.type
    assert str(path) in str(ours.value)
    assert len(list(batches)) == 1


def test_what_only_pillow_reads_is_mended(damaged, monkeypatch):
    dataset, path = damaged
    dataset.transform = training()
    whole = (torch.manual_seed(0), images(DataLoader(dataset, 4)))[1]
    path.write_bytes(path.read_bytes()[:-200])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    mended = (torch.manual_seed(0), images(DataLoader(dataset, 4)))[1]
    assert (whole == mended).flatten(1).all(1).tolist() == [row != 6 for row in range(12)]
    dataset.transform = validation()
    compare(dataset, native=True)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_clipped_as_in_pillow(damaged, file_format):
    dataset, path = damaged
    image = Image.fromarray(np.arange(2500, dtype=np.uint16).reshape(50, 50))
    (image.convert("I") if file_format == "PPM" else image).save(path, file_format)
    compare(dataset, native=True)


def test_float_grey_is_rounded_as_in_pillow(damaged):
    dataset, path = damaged
    Image.fromarray(np.linspace(0, 1, 2500, dtype=np.float32).reshape(50, 50)).save(path, "TIFF")
    compare(dataset, native=True)


def test_images_of_different_sizes_raise_pytorchs_error(photos):
    dataset = datasets.ImageFolder(photos, v1.ToTensor())
    compare(dataset, native=True, batch_size=1)
    with pytest.raises(RuntimeError, match="equal size"):
        next(iter(DataLoader(dataset, 2)))


def test_a_timeout_names_the_file(damaged):
    dataset, path = damaged
    path.unlink()
    os.mkfifo(path)
    batches = iter(DataLoader(dataset, sampler=[6], num_workers=1, timeout=0.1))
    with pytest.raises(RuntimeError, match=f"timed out.*{path.name}"):
        next(batches)
    path.write_bytes(b"")  # lets the read end


# ---- Lifetime ----


def test_abandoned_passes_leave_no_threads_and_the_loader_can_be_copied(photos):
    loader = DataLoader(datasets.ImageFolder(photos, validation()), 2, num_workers=2)
    first = next(iter(loader))
    gc.collect()
    before = len(os.listdir("/proc/self/task"))
    for _ in range(20):
        next(iter(loader))
    assert len(os.listdir("/proc/self/task")) <= before
    for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert_close([next(iter(twin))], [first], atol=0)


def test_memory_is_reused_by_later_passes_but_never_while_it_is_held():
    table = torch.arange(40.0)[:, None].repeat(1, 100_000)
    loader = DataLoader(stock.TensorDataset(table), 2)
    list(loader)
    idle = dict(loader._kept.blocks._idle)
    held = list(loader)
    assert len(idle) == 6
    assert held[0][0].data_ptr() in idle
    table += 40
    list(loader)
    del loader
    assert torch.equal(images(held) + 40, table)


def test_a_signal_handlers_exception_arrives_and_no_batch_is_lost(monkeypatch):
    table = torch.arange(20.0)[:, None].repeat(1, 100_000)
    allocate, calls = kept.Blocks.allocate, count()

    def interrupted(self, size_bytes):
        if next(calls) == 7:
            raise SystemExit
        return allocate(self, size_bytes)

    monkeypatch.setattr(kept.Blocks, "allocate", interrupted)
    batches, seen = iter(DataLoader(stock.TensorDataset(table), 1)), []
    with pytest.raises(SystemExit):
        seen.extend(batches)
    assert torch.equal(images([*seen, *batches]), table)


def test_a_pass_goes_on_in_a_forked_child_and_may_be_live_at_exit(photos):
    program = f"""
import os, torch, torchvision as tv, feedline.torch
steps = tv.transforms.Compose([tv.transforms.CenterCrop(8), tv.transforms.ToTensor()])
dataset = tv.datasets.ImageFolder({str(photos)!r}, steps)
batches = iter(feedline.torch.DataLoader(dataset, 1, num_workers=1))
next(batches)
if not os.fork():
    os._exit([int(label) for _, label in batches] != dataset.targets[1:])
assert os.wait()[1] == 0
next(batches)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


# ---- compile_transform ----


@pytest.mark.parametrize("name", ["v1", "v2", "bytes"])
def test_a_compiled_transform_takes_paths_bytes_and_images(photos, name):
    transform = v2.Compose(EQUAL[name])
    compiled = pickle.loads(pickle.dumps(compile_transform(transform)))
    for path in sorted(photos.glob("*/*"))[::2]:
        image = datasets.folder.pil_loader(path)
        expected = transform(image)
        for given in (path, str(path), path.read_bytes(), image):
            assert_close([[compiled(given)]], [[expected]])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "F"])
def test_a_compiled_transform_keeps_an_images_mode(mode):
    image, resize = picture(0, 50, 40).convert(mode), v1.Resize(20)
    ours, theirs = compile_transform(resize)(image), resize(image)
    assert (ours.mode, ours.size, ours.tobytes()) == (theirs.mode, theirs.size, theirs.tobytes())


class HandWritten(stock.Dataset):
    def __init__(self, path):
        self.path, self.transform = path, compile_transform(training())

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return [self.transform(self.path)]


def test_compiled_draws_differ_among_workers_and_epochs_and_follow_the_seed(photos):
    loader = DataLoader(HandWritten(photos / "class0/00.jpg"), 2, num_workers=2)
    runs = [(torch.manual_seed(0), images([*loader, *loader]))[1] for _ in range(2)]
    assert torch.equal(*runs)
    assert len(runs[0].unique(dim=0)) == 8


def test_a_compiled_transform_stores_entry_points(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path))
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)).save(
        file, "JPEG"
    )
    compiled = compile_transform(validation())
    assert torch.equal(compiled(file.getvalue()), compiled(file.getvalue()))
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_compile_transform_refuses_clearly(damaged):
    with pytest.raises(ValueError, match="RandomPerspective"):
        compile_transform(v1.RandomPerspective())
    compiled, path = compile_transform(validation()), damaged[1]
    with pytest.raises(TypeError, match="not Tensor"):
        compiled(torch.zeros(3, 8, 8))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(OSError, match=f"truncated.*{path.name}"):
        compiled(path)
