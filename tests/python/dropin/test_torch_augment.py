"""feedline.torch.DataLoader runs torchvision's augmentation natively, or else leaves it alone."""

import numpy as np
import pytest
import torch
from PIL import ImageFile
from stock_datasets import MEAN, STD, cifar, compare, is_native, picture, write_photos
from torch.utils import data as stock
from torch.utils.data import default_collate
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from feedline.torch import DataLoader, compile_transform

BILINEAR = InterpolationMode.BILINEAR
both = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def folder(photos, *steps):
    return datasets.ImageFolder(photos, v1.Compose([v1.Resize((21, 26)), *steps]))


# With their arguments fixed, these draw nothing that shows.
FIXED = {
    "flip": lambda t: t.RandomVerticalFlip(1),
    "brightness": lambda t: t.ColorJitter((1.3, 1.3)),
    "contrast": lambda t: t.ColorJitter(contrast=(0.6, 0.6)),
    "saturation": lambda t: t.ColorJitter(saturation=(1.5, 1.5)),
    "grey": lambda t: t.Grayscale(),
    "grey as colour": lambda t: t.Grayscale(3),
    "random grey": lambda t: t.RandomGrayscale(1),
    "invert": lambda t: t.RandomInvert(1),
    "solarize": lambda t: t.RandomSolarize(99, 1),
    "posterize": lambda t: t.RandomPosterize(3, 1),
    "sharpness": lambda t: t.RandomAdjustSharpness(1.8, 1),
    "autocontrast": lambda t: t.RandomAutocontrast(1),
    "equalize": lambda t: t.RandomEqualize(1),
    "blur": lambda t: t.GaussianBlur((3, 7), 1.1),
    "rotation": lambda t: t.RandomRotation((33, 33), center=(4, 9), fill=(1, 2, 3)),
    "affine": lambda t: t.RandomAffine((9, 9), None, (1.2, 1.2), (5, 5, -8, -8), fill=7),
    "apply": lambda t: t.RandomApply(torch.nn.ModuleList([t.RandomInvert(1), t.CenterCrop(9)]), 1),
    "choice": lambda t: t.RandomChoice([t.Grayscale(), t.Compose([t.RandomInvert(1)])], [0, 3]),
}
ONLY_PILLOW = {
    "hue": lambda t: t.ColorJitter(hue=(0.2, 0.2)),
    "expand": lambda t: t.RandomRotation((33, 33), expand=True),
    "bilinear": lambda t: t.RandomAffine((20, 20), interpolation=BILINEAR),
}


def distances_to_pytorch(dataset):
    loader = DataLoader(dataset, 12)
    assert is_native(loader), loader.explain()
    ((ours, _),), ((theirs, _),) = loader, stock.DataLoader(dataset, 12)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.int() - theirs).abs()


@both
@pytest.mark.parametrize("name", FIXED | ONLY_PILLOW)
def test_on_a_pillow_image(photos, t, name):
    dataset = folder(photos, (FIXED | ONLY_PILLOW)[name](t), t.PILToTensor())
    assert distances_to_pytorch(dataset).max() <= (name in ("blur", "bilinear"))


@both
@pytest.mark.parametrize("name", FIXED)
def test_on_a_tensor_of_bytes_only_rounding_differs(photos, t, name):
    """In a warp, a place on the boundary of two pixels may round to either."""
    distances = distances_to_pytorch(folder(photos, t.PILToTensor(), FIXED[name](t)))
    assert (distances > 1).double().mean() <= (0.004 if name in ("affine", "rotation") else 0)


def without_solarize():
    policy = v2.TrivialAugmentWide()
    policy._AUGMENTATION_SPACE = dict(policy._AUGMENTATION_SPACE)
    del policy._AUGMENTATION_SPACE["Solarize"]
    return policy


def logged(image):
    image.info["seen"] = True
    return v1.ToTensor()(image)


TENSOR, NORMALIZE = v1.ToTensor(), v1.Normalize(MEAN, STD)
DIFFERENT = {
    "hue": [v2.ToImage(), ONLY_PILLOW["hue"](v2)],
    "expanded": [v2.ToImage(), ONLY_PILLOW["expand"](v2)],
    "edges": [v2.ToImage(), v2.TrivialAugmentWide(interpolation=BILINEAR)],
    "given floats": [TENSOR, v1.ColorJitter(0.4)],
    "_AUGMENTATION_SPACE": [without_solarize(), TENSOR],
    "depends on the type": [v2.RandomRotation(9, fill={torch.Tensor: 1, "others": 9}), TENSOR],
    "floats were erased": [TENSOR, v1.RandomErasing(), v1.CenterCrop(9)],
    "erasing with noise": [TENSOR, v1.RandomErasing(value="random"), NORMALIZE],
    "converts": [TENSOR, v1.RandomApply([NORMALIZE])],
    "AutoAugment": [v1.RandomApply([v1.AutoAugment()]), TENSOR],
    "logged": [logged],
}


@pytest.mark.parametrize("words", DIFFERENT)
def test_what_would_differ_stays_in_python(photos, words):
    assert words in compare(folder(photos, *DIFFERENT[words]), native=False, atol=0)


@both
def test_a_policy_keeps_its_arguments(photos, t):
    policies = t.RandAugment(3, 7, 12, BILINEAR, [1, 2, 3]), t.TrivialAugmentWide(5, fill=8)
    plan = DataLoader(folder(photos, *policies, TENSOR), 2).explain()
    assert (
        "num_ops=3, magnitude=7, num_magnitude_bins=12, interpolation=bilinear, fill=(1, 2" in plan
    )
    assert "trivial_augment_wide(num_magnitude_bins=5, interpolation=nearest, fill=8" in plan


@both
def test_an_erased_value_goes_through_what_follows(photos, t):
    erase = t.RandomErasing(1, (0.2, 0.3), (0.9, 1.1), (2, 3, 4))
    cases = [
        ([TENSOR, NORMALIZE], [], [2, 3, 4]),
        ([TENSOR], [NORMALIZE], (np.array([2, 3, 4]) - MEAN) / STD),
        ([t.PILToTensor()], [], [2, 3, 4]),
    ]
    for before, after, value in cases:
        loader = DataLoader(folder(photos, *before, erase, *after), 12)
        assert is_native(loader)
        ((ours, _),), ((plain, _),) = loader, stock.DataLoader(folder(photos, *before, *after), 12)
        changed = ((ours.double() - plain).abs() > 1e-5).any(1)
        assert 0.2 < changed.double().mean() < 0.3
        assert np.allclose(ours.permute(0, 2, 3, 1)[changed], value)


class Preset:
    """As in torchvision's references/classification."""

    def __init__(self, t, policy):
        steps = [t.RandomResizedCrop(16, interpolation=BILINEAR, antialias=True)]
        steps += [t.RandomHorizontalFlip(), getattr(t, policy)(interpolation=BILINEAR)]
        steps += [t.PILToTensor()]
        steps += [
            v2.ToDtype(torch.float, scale=True) if t is v2 else t.ConvertImageDtype(torch.float)
        ]
        steps += [t.Normalize(MEAN, STD), t.RandomErasing(0.1)]
        self.transforms = t.Compose([*steps, v2.ToPureTensor()] if t is v2 else steps)

    def __call__(self, img):
        return self.transforms(img)


def mixing(num_classes=3):
    mixup_cutmix = v2.RandomChoice(
        [v2.MixUp(alpha=0.2, num_classes=num_classes), v2.CutMix(num_classes=num_classes)]
    )

    def collate_fn(batch):
        return mixup_cutmix(*default_collate(batch))

    return collate_fn


def described(batch):
    return type(batch), [(type(each), each.shape, each.dtype) for each in batch]


@both
@pytest.mark.parametrize("policy", ["TrivialAugmentWide", "RandAugment"])
def test_the_reference_recipe_runs_natively(photos, t, policy):
    dataset = datasets.ImageFolder(photos, Preset(t, policy))
    loader = DataLoader(dataset, 5, collate_fn=mixing())
    assert is_native(loader), loader.explain()
    assert "random_choice([mixup(alpha=0.2, num_classes=3" in loader.explain()
    passes = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        passes.append(list(loader))
    theirs = stock.DataLoader(dataset, 5, collate_fn=mixing())
    assert list(map(described, passes[0])) == list(map(described, theirs))
    first, again, other = (torch.cat([images for images, _ in each]) for each in passes)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


MIXUP = v2.MixUp(alpha=5.0, num_classes=10)


def unpacking(samples):
    images, labels = torch.utils.data.default_collate(samples)
    return MIXUP(images, labels)


class Collator:
    def __init__(self):
        self.mix = v2.Compose([v2.RandomApply([MIXUP], 1)])

    def __call__(self, samples):
        batch = default_collate(samples)
        return self.mix(batch)


@pytest.mark.parametrize(
    "collate_fn", [unpacking, Collator(), lambda b: MIXUP(*default_collate(b))]
)
def test_each_way_to_write_the_collate_fn(tmp_path, collate_fn):
    dataset = cifar(tmp_path, TENSOR, count=2)
    dataset.targets = [4, 7]
    loader = DataLoader(dataset, 2, collate_fn=collate_fn)
    assert is_native(loader), loader.explain()
    (ours,), (theirs,) = loader, stock.DataLoader(dataset, 2, collate_fn=collate_fn)
    assert described(ours) == described(theirs)
    share = ours[1][0, 4]
    assert 0 < share < 1
    torch.testing.assert_close(ours[0][0], dataset[0][0] * share + dataset[1][0] * (1 - share))


def with_an_effect(samples):
    _ = unpacking(samples)
    return MIXUP(*default_collate(samples))


def swapped(samples):
    images, labels = default_collate(samples)
    return MIXUP(labels, images)


def guarded(samples):
    try:
        return MIXUP(*default_collate(samples))
    except ValueError:
        return None


OWN_LABELS = v2.MixUp(num_classes=10, labels_getter=lambda batch: batch[1])
FLIP = v2.RandomHorizontalFlip()


@pytest.mark.parametrize(
    "collate_fn",
    [
        with_an_effect,
        swapped,
        guarded,
        lambda b: MIXUP(*default_collate(b[::-1])),
        lambda b: MIXUP(*default_collate(b))[0],
        lambda b: MIXUP(*unpacking(b)),
        lambda b: OWN_LABELS(*default_collate(b)),
        lambda b: FLIP(*default_collate(b)),
    ],
)
def test_any_other_collate_fn_stays_in_python(photos, collate_fn):
    loader = DataLoader(folder(photos, TENSOR), 2, collate_fn=collate_fn)
    assert "the collate_fn in Python" in loader.explain()


def test_labels_that_torchvision_would_treat_otherwise_stay_in_python(tmp_path):
    dataset = cifar(tmp_path, TENSOR)
    dataset.targets = np.eye(10)[dataset.targets]
    loader = DataLoader(dataset, 2, collate_fn=unpacking)
    assert "the collate_fn in Python" in loader.explain()
    assert next(iter(loader))[1].dtype == torch.float64


def test_without_workers_a_new_mixer_is_seen_at_once(photos):
    collator = Collator()
    batches = iter(DataLoader(folder(photos, TENSOR), 2, collate_fn=collator))
    assert next(batches)[1].shape == (2, 10)
    collator.mix = tuple
    assert next(batches)[1].shape == (2,)


def test_a_batch_that_python_mends_is_mixed_once(tmp_path, monkeypatch):
    dataset = folder(write_photos(tmp_path), TENSOR)
    with open(dataset.samples[0][0], "r+b") as file:
        file.truncate(900)
    with pytest.raises(OSError, match="truncated"):
        list(DataLoader(dataset, 12, collate_fn=unpacking))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    torch.manual_seed(0)
    ((images, labels),) = DataLoader(dataset, 12, collate_fn=unpacking)
    share = labels[0, 0]
    torch.testing.assert_close(images[1], dataset[1][0] * share + dataset[0][0] * (1 - share))


def test_a_label_out_of_range_raises_pytorchs_error(photos):
    with pytest.raises(RuntimeError, match="smaller than num_classes"):
        list(DataLoader(folder(photos, TENSOR), 12, collate_fn=mixing(2)))


def test_a_compiled_transform_augments():
    transform, image = v2.Compose([ONLY_PILLOW["hue"](v2), v2.Grayscale()]), picture(0, 20, 30)
    ours, theirs = compile_transform(transform)(image), transform(image)
    assert (ours.mode, ours.tobytes()) == (theirs.mode, theirs.tobytes())
