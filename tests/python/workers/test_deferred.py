"""Deferred images with torchvision and OpenCV, and in the workers that they are made for."""

import functools
import gc
import io
import itertools
import pickle
import random
import tracemalloc

import numpy as np
import PIL
import pytest
from deferring import deferring, total
from frameworks import optional
from PIL import Image, ImageDraw
from pillow_programs import clean_jpegs, damage, encode, other_files, picture, with_orientation

import feedline as fl
from feedline import _core
from feedline._workers.deferred import counts, images
from feedline._workers.deferred.geometry import HAS_EXACT_FLOATS

cv2 = optional("cv2")
torch = optional("torch")
torchvision = optional("torchvision")
stock = optional("torch.utils.data")
T = optional("torchvision.transforms")
F = optional("torchvision.transforms.functional")
v2 = optional("torchvision.transforms.v2")
tv_tensors = optional("torchvision.tv_tensors")
DataLoader = optional("feedline.torch").DataLoader

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:The transform `ToTensor"
)

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@functools.cache
def photo():
    return encode(picture(320, 240), quality=90)


def opened(file=None):
    return Image.open(io.BytesIO(file or photo()))


def seen(value):
    """All that a program can tell about a result."""
    if isinstance(value, torch.Tensor):
        strides = [step for step, size in zip(value.stride(), value.shape, strict=True) if size > 1]
        data = value.as_subclass(torch.Tensor).contiguous().reshape(-1).view(torch.uint8)
        return type(value), value.dtype, value.shape, strides, data.numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.strides, value.flags.writeable, value.tobytes()
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.size, value.info, value.tobytes()
    if isinstance(value, dict):
        return {name: seen(each) for name, each in value.items()}
    return [seen(each) for each in value] if isinstance(value, list | tuple) else value


def outcome(call, *arguments):
    try:
        return seen(call(*arguments))
    except Exception as error:
        return type(error)


# ---- torchvision ---------------------------------------------------------------------------------


def hooked_normalize():
    step = T.Normalize(MEAN, STD)
    step.register_forward_hook(lambda module, inputs, output: output.flip(-1))
    return step


CHAINS = {
    "training": lambda: [
        T.RandomResizedCrop(64),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD),
    ],
    "no crop fits": lambda: [
        T.RandomResizedCrop((33, 50), (0.9, 1), (2.5, 3.0)),
        T.RandomHorizontalFlip(0.3),
        T.ToTensor(),
    ],
    "no tall crop fits": lambda: [
        T.RandomResizedCrop(40, (0.9, 1), (0.1, 0.2), T.InterpolationMode.LANCZOS)
    ],
    "evaluation": lambda: [
        T.Resize(80, T.InterpolationMode.BICUBIC),
        T.CenterCrop(96),
        T.ToTensor(),
        T.Normalize(torch.tensor(MEAN), np.array(STD)),
    ],
    "grey": lambda: [
        T.Grayscale(),
        T.Pad(4, 9),
        T.RandomCrop(17),
        T.ToTensor(),
        T.Normalize([0.5], [0.25], inplace=True),
    ],
    "too many means": lambda: [T.Grayscale(), T.ToTensor(), T.Normalize(MEAN, STD)],
    "no deviation": lambda: [T.ToTensor(), T.Normalize(MEAN, (1, 0, 1))],
    "by hand": lambda: [lambda image: F.normalize(F.to_tensor(image).mul(2), MEAN, STD)],
    "hook": lambda: [T.ToTensor(), hooked_normalize()],
    "erasing": lambda: [T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing(1)],
    "bytes": lambda: [T.RandomVerticalFlip(), T.PILToTensor()],
    "halves": lambda: [T.PILToTensor(), T.ConvertImageDtype(torch.float16), T.Normalize(MEAN, STD)],
    "doubles": lambda: [T.PILToTensor(), T.ConvertImageDtype(torch.float64)],
    "ten crops": lambda: [T.Resize(70), T.TenCrop(60), lambda crops: list(map(F.to_tensor, crops))],
    "effects": lambda: [
        T.ColorJitter(0.4, 0.4, 0.2, 0.1),
        T.RandomGrayscale(0.5),
        T.GaussianBlur(5),
    ],
    "policies": lambda: [
        T.RandAugment(3),
        T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR),
        T.AugMix(),
    ],
    "v2": lambda: [
        v2.RandomResizedCrop(48),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ],
    "v2 unscaled": lambda: [v2.PILToTensor(), v2.ToDtype(torch.bfloat16)],
    "v2 pure": lambda: [v2.Pad(3, {Image.Image: 7}), v2.ToImage(), v2.ToPureTensor()],
    "v2 effects": lambda: [v2.ColorJitter(hue=0.3), v2.GaussianBlur((3, 7)), v2.ToTensor()],
}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CHAINS)
def test_transforms_give_the_same_results_and_draws(name):
    transform = (v2 if name.startswith("v2") else T).Compose(CHAINS[name]())
    files = [photo(), *clean_jpegs()[:15:2], encode(picture(90, 70), "PNG")]

    def run():
        torch.manual_seed(0)
        results = [outcome(transform, opened(file).convert("RGB")) for file in files * 2]
        return results, seen(torch.get_rng_state())

    expected = run()
    assert isinstance(expected[0][0], type) == (name in ("too many means", "no deviation"))
    with deferring() as tally:
        assert run() == expected
    assert total(tally, counts.OFF) == 0
    assert name == "policies" or not HAS_EXACT_FLOATS or total(tally, counts.FORCED) == 0


@pytest.mark.frameworks
def test_a_changed_mean_takes_effect():
    normalize = T.Normalize([0.1, 0.2, 0.3], STD)
    transform = T.Compose([T.ToTensor(), normalize])
    with deferring():
        transform(opened())
        normalize.mean[1] = 0.9
        result = transform(opened())
    assert torch.equal(result, transform(opened()))


@pytest.fixture
def decoded(monkeypatch):
    """The rectangles that are decoded from JPEG files."""
    crops, real = [], _core.render_deferred

    def render(source, crop, *others):
        crops.extend([] if isinstance(source, np.ndarray) else [crop])
        return real(source, crop, *others)

    monkeypatch.setattr(_core, "render_deferred", render)
    monkeypatch.setattr("feedline._workers.deferred.view.Jpeg._usual_demand", 0.0)
    return crops


@pytest.mark.frameworks
def test_only_the_crop_is_decoded_and_only_when_it_is_needed(decoded):
    with deferring():
        image = opened()
        image.load()
        image = image.convert("RGB").crop((10, 20, 110, 90)).resize((32, 32)).transpose(0).copy()
        assert decoded == []
        T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])(image)
    assert decoded == [(10, 20, 100, 70)]


def test_many_crops_share_one_decoding(decoded):
    with deferring():
        for _ in range(4):
            decoded.clear()
            image = opened().convert("RGB")
            for left in range(10):
                np.asarray(image.crop((left, 0, left + 200, 200)).resize((20, 20)))
            assert len(decoded) <= 2
            del image
    assert decoded == [(0, 0, 320, 240)]


@pytest.mark.frameworks
def test_small_images_go_straight_to_their_library(decoded, tmp_path):
    small = picture(32, 32)
    files = [encode(small), encode(small, icc_profile=bytes(3144))]

    def run():
        results = []
        for file in files:
            (tmp_path / "small.jpg").write_bytes(file)
            results += [opened(file).convert("RGB").crop((1, 2, 30, 31))]
            results += [cv2.imread(str(tmp_path / "small.jpg"))]
            results += [cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)]
        return seen(results)

    expected = run()
    with deferring() as tally:
        assert run() == expected
    assert decoded == []
    assert tally == {(counts.LEFT, "small JPEG"): 2, (counts.LEFT, "small file"): 4}


def test_an_image_that_is_cut_into_patches_goes_to_pillow_once():
    def run():
        image, shuffled = opened().resize((224, 224)), Image.new("RGB", (224, 224))
        for x, y in itertools.product(range(0, 224, 16), repeat=2):
            shuffled.paste(image.crop((x, y, x + 16, y + 16)), (y, x))
        return seen(shuffled)

    expected = run()
    with deferring() as tally:
        assert run() == expected
    assert tally[counts.FORCED, "many small crops"] == 1
    assert total(tally, counts.FORCED) < 16


def drafted(mode):
    image = opened()
    image.draft(mode, image.size)
    return image


def imdecoded(file, flags=cv2.IMREAD_COLOR):
    return cv2.imdecode(np.frombuffer(file, np.uint8), flags)


OTHER_FLAGS = "OpenCV's flags for grey, reduced size or any depth"


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda _: drafted("L"), "JPEG converted by draft()"),
        (lambda _: drafted("YCbCr"), "JPEG converted by draft()"),
        (lambda _: opened(encode(picture(99, 80).convert("CMYK"))), "CMYK JPEG"),
        pytest.param(lambda path: cv2.imread(path, 0), OTHER_FLAGS, marks=pytest.mark.frameworks),
        pytest.param(
            lambda _: imdecoded(photo(), cv2.IMREAD_REDUCED_COLOR_2),
            OTHER_FLAGS,
            marks=pytest.mark.frameworks,
        ),
        pytest.param(
            lambda _: imdecoded(encode(picture(200, 150), exif=with_orientation(6))),
            "JPEG that EXIF may turn",
            marks=pytest.mark.frameworks,
        ),
    ],
)
def test_explain_says_why_a_clean_file_was_left(read, reason, tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(photo())
    expected = seen(np.array(read(str(path))))
    with deferring() as tally:
        assert seen(np.array(read(str(path)))) == expected
    assert counts.describe(tally) == [f"Decoded whole by their library: {reason} (1)."]


def test_cached_thumbnails_do_not_keep_their_sources(monkeypatch):
    monkeypatch.setattr(images._Recent, "MAX_BYTES", 1 << 20)
    source = picture(320, 240)
    expected = source.resize((8, 8)).tobytes()
    with deferring():
        tracemalloc.start()
        cache = [source.resize((8, 8)) for _ in range(100)]
        gc.collect()
        held_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert {each.tobytes() for each in cache} == {expected}
    assert held_bytes < 15 * 320 * 240 * 4


@pytest.mark.parametrize("side", [20, 70])
def test_a_long_chain_does_not_exhaust_the_stack(side):
    def run():
        image = opened()
        for step in range(1200):
            image = image.resize((side + step % 3, side)).transpose(2)
            image = image.crop((-1, 0, side - 1, side))
        return image.tobytes()

    expected = run()
    with deferring():
        assert run() == expected


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("library", "version", "reason", "files"),
    [
        (PIL, "14.0.0", "Pillow 14.0.0 is not", 1),
        (torchvision, "0.99.0", "torchvision 0.99.0 is not", 2),
    ],
)
def test_an_untested_version_turns_off_only_what_needs_it(
    library, version, reason, files, monkeypatch
):
    monkeypatch.setattr(library, "__version__", version)
    expected, real = F.to_tensor(opened()), F.to_tensor
    with deferring() as tally:
        assert F.to_tensor is real
        assert torch.equal(F.to_tensor(opened()), expected)
        cv2.imdecode(np.frombuffer(photo(), np.uint8), cv2.IMREAD_COLOR)
    assert total(tally, counts.DECODED) == files
    assert counts.describe(tally)[0].startswith(f"Not sped up: {reason}")


def test_a_method_that_the_program_replaced_is_still_called(monkeypatch):
    real = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", functools.wraps(real)(lambda self, size: real(self, size, 0))
    )
    expected = opened().resize((50, 50)).tobytes()
    with deferring():
        assert opened().resize((50, 50)).tobytes() == expected


# ---- OpenCV --------------------------------------------------------------------------------------


@pytest.mark.frameworks
def test_opencv_gives_its_own_pixels(tmp_path, monkeypatch):
    for name in ("_MIN_CODED_BYTES", "_MIN_FILE_BYTES"):  # these files are small, to be quick
        monkeypatch.setattr(f"feedline._workers.deferred.opencv.{name}", 1)
    rng, path = random.Random(0), str(tmp_path / "image.jpg")
    little_endian = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"
    files = [*clean_jpegs(), *other_files(), encode(picture(40, 30), exif=little_endian), b""]
    files += [damage(rng.choice(clean_jpegs()), rng) for _ in range(100)]
    turned = encode(picture(40, 30), exif=with_orientation(6))
    files += [
        turned[:at] + bytes([turned[at] ^ bit]) + turned[at + 1 :]
        for at in range(20, 56)
        for bit in (1, 4)
    ]
    flags = [cv2.IMREAD_UNCHANGED, cv2.IMREAD_GRAYSCALE, cv2.IMREAD_COLOR, cv2.IMREAD_COLOR_RGB]
    flags += [cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION, cv2.IMREAD_REDUCED_COLOR_2]

    def run():
        results = [outcome(cv2.imread, each) for each in (path + "x", str(tmp_path), None)]
        for file in files:
            with open(path, "wb") as stream:
                stream.write(file)
            results.append(outcome(cv2.imread, path))
            results += [
                outcome(cv2.imdecode, np.frombuffer(file, np.uint8), flag) for flag in flags
            ]
        return results

    expected = run()
    with deferring() as tally:
        assert run() == expected
    assert tally[counts.DECODED, "OpenCV"] > 3 * len(clean_jpegs())


# ---- In workers ----------------------------------------------------------------------------------


class Photos(stock.Dataset):
    def __init__(self, folder):
        self.paths = sorted(folder.iterdir())
        self.transform = T.Compose(CHAINS["training"]())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        try:
            image = Image.open(self.paths[row]).convert("RGB")
        except OSError:
            image = Image.new("RGB", (99, 99), (1, 2, 3))
        if row == 0:
            ImageDraw.Draw(image).line((0, 0, 99, 99), "red", 9)
        return {"image": self.transform(image), "draw": random.random()}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    files = [encode(picture(200, 150, seed), quality=90) for seed in range(9)]
    files += [
        files[0][:5000],
        encode(picture(99, 80), "PNG"),
        encode(picture(99, 80), progressive=True),
    ]
    for row, file in enumerate(files):
        (folder / f"{row:02}.jpg").write_bytes(file)
    return Photos(folder)


def two_passes(loader):
    torch.manual_seed(3)
    return seen([*loader, *loader])


@pytest.mark.frameworks
@pytest.mark.parametrize("is_persistent", [False, True])
def test_batches_are_pytorchs_and_explain_says_what_was_deferred(photos, is_persistent):
    options = {
        "batch_size": 4,
        "shuffle": True,
        "num_workers": 2,
        "persistent_workers": is_persistent,
    }
    before = dict(vars(Image.Image)), F.to_tensor, cv2.imread, torch.stack
    loader = DataLoader(photos, **options)
    assert "Deferred" not in loader.explain()
    assert two_passes(loader) == two_passes(stock.DataLoader(photos, **options))
    assert (dict(vars(Image.Image)), F.to_tensor, cv2.imread) == before[
        :3
    ] and torch.stack is before[3]
    text = loader.explain()
    assert "Deferred for Pillow: 9 reads of JPEG files, 9 with entry points." in text
    for left in ("PNG (1)", "progressive JPEG (1)", "unusual or damaged JPEG (1)"):
        assert left in text
    assert "Pixels were forced early by: ImageDraw.Draw (1)." in text


@pytest.mark.frameworks
def test_the_switch_turns_it_off(photos, monkeypatch):
    monkeypatch.setenv("FEEDLINE_DEFER", "0")
    loader = DataLoader(photos, 4, num_workers=1)
    assert len(list(loader)) == 3
    assert "Deferred" not in loader.explain()


@pytest.mark.frameworks
def test_from_python_defers_too(photos, monkeypatch):
    def run():
        with fl.Loader(fl.from_python(photos).batch(4), seed=1, threads=2) as loader:
            return [seen(batch["image"]) for batch in loader], loader.stats().get("worker_images")

    batches, counted = run()
    assert counted["decoded"]["Pillow"] >= 9 and counted["forced"]["ImageDraw.Draw"] >= 1
    monkeypatch.setenv("FEEDLINE_DEFER", "0")
    assert run() == (batches, None)


def in_worker(function):
    (result,) = DataLoader([0], num_workers=1, collate_fn=lambda _: function())
    return result


@pytest.mark.frameworks
def test_a_deferred_image_reaches_the_training_process():
    def make():
        return opened().convert("RGB").resize((70, 80))

    assert seen(in_worker(make)) == seen(make())


@pytest.mark.frameworks
def test_transforms_can_be_scripted_in_a_worker():
    def run():
        steps = torch.nn.Sequential(
            T.RandomHorizontalFlip(), T.RandomResizedCrop(9), T.Normalize(MEAN, STD)
        )
        unit = torch.jit.CompilationUnit("def twice(x: Tensor):\n    return torch.stack([x, x])\n")
        return unit.twice(torch.jit.script(steps)(torch.rand(3, 20, 20))).shape

    assert in_worker(run) == (2, 3, 9, 9)


class Marked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.stack:
            return "marked"
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.frameworks
def test_torch_stack_writes_where_the_training_process_reads():
    samples = [torch.rand(3, 128, 128) for _ in range(8)]
    turned = [each.permute(1, 2, 0).contiguous().permute(2, 0, 1) for each in samples]
    calls = {
        "plain": lambda: torch.stack(samples),
        "dim": lambda: torch.stack(tuple(samples), dim=0),
        "strided": lambda: torch.stack(turned),
        "images": lambda: torch.stack([tv_tensors.Image(each) for each in turned]),
        "other dim": lambda: torch.stack(samples, 1),
        "mixed types": lambda: torch.stack([*samples, samples[0].double()]),
        "mixed shapes": lambda: torch.stack([*samples, samples[0][1:]]),
        "empty": lambda: torch.stack([]),
        "keywords": lambda: torch.stack(tensors=samples),
        "pickled": lambda: pickle.loads(pickle.dumps(torch.stack))(samples),
        "subclass": lambda: torch.stack([each.as_subclass(Marked) for each in samples]),
    }

    def is_shared(tensor):
        with open("/proc/self/maps") as lines:
            spans = [line.split()[0].split("-") for line in lines if "feedline-batches" in line]
        return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)

    def run():
        shared = [is_shared(call()) for call in list(calls.values())[:5]]
        return shared, {name: outcome(call) for name, call in calls.items()}

    shared, results = in_worker(run)
    assert shared == [True] * 4 + [False]
    assert results == run()[1]


@pytest.mark.frameworks
def test_torch_stack_keeps_pytorchs_layout(monkeypatch):
    monkeypatch.setattr("feedline.torch._stacking._MIN_STACKED_BYTES", 0)

    def layouts(shape):
        for order in itertools.permutations(range(len(shape))):
            dense = torch.empty_permuted(shape, order).copy_(torch.rand(shape))
            yield from (dense, dense[..., ::2], dense[:, :1].expand(shape))

    def run():
        torch.manual_seed(0)
        shapes = [(3, 4), (3, 4, 5), (1, 4, 5), (3, 1, 1), (2, 3, 4, 5), (1, 3, 4, 5), (2, 1, 4, 5)]
        shapes += [(2, 3, 1, 1), (2, 3, 4, 1), (2, 3, 2, 4, 5)]
        results = [
            torch.stack(tensors)
            for shape in shapes
            for each in layouts(shape)
            for tensors in ([each], [each, each], [each, each.contiguous()])
        ]
        return [(each.stride(), seen(each + torch.randn_like(each))) for each in results]

    assert in_worker(run) == run()
