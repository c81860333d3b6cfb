"""torchvision's colour transforms give the same images and draws in a worker as outside."""

import io
import math
from unittest import mock

import pytest
import torch
from deferring import deferring, total
from PIL import Image
from stock_datasets import picture
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline import _core
from feedline._workers.deferred import counts

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def jpeg(mode):
    file = io.BytesIO()
    picture(3, 90, 70).convert(mode).save(file, "JPEG", comment="kept by some steps")
    return Image.open(io.BytesIO(file.getvalue()))


SOURCES = {
    "colour": lambda: jpeg("RGB"),
    "grey": lambda: jpeg("L"),
    "grey as colour": lambda: jpeg("L").convert("RGB"),
    "cut and flipped": lambda: jpeg("RGB").crop((3, 5, 60, 66)).transpose(0),
    "real": lambda: picture(1, 50, 40),
    "tiny": lambda: picture(1, 3, 2),
    "alpha": lambda: picture(1, 50, 40).convert("RGBA"),
    "palette": lambda: picture(1, 50, 40).convert("P"),
}


def outcome(transform, make, seed):
    torch.manual_seed(seed)
    source = make()
    try:
        image = transform(source)
        result = image.mode, image.size, image.info, image.tobytes(), image is source
    except (ValueError, TypeError) as error:
        result = repr(error)
    return result, source.tobytes(), torch.rand(1).item()


def assert_unchanged(transforms, make, seeds):
    def outcomes():
        return [outcome(each, make, seed) for each in transforms for seed in range(seeds)]

    expected = outcomes()
    with deferring() as tally:
        assert outcomes() == expected
    assert not total(tally, counts.OFF), tally


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("module", [v1, v2], ids=["v1", "v2"])
def test_random_transforms(module, source):
    jitter = module.ColorJitter(0.4, 0.9, 1.5, 0.5)
    transforms = [
        jitter,
        module.ColorJitter(saturation=0.5),
        module.ColorJitter(hue=0.1),
        module.ColorJitter(),
        module.Compose([module.RandomApply([jitter], 0.8), module.RandomGrayscale(0.3), jitter]),
        module.RandomApply([module.GaussianBlur(5), module.GaussianBlur((3, 9))], 0.7),
    ]
    if source == "tiny":
        transforms.pop()
    assert_unchanged(transforms, SOURCES[source], seeds=8)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
@pytest.mark.parametrize("module", [v1, v2], ids=["v1", "v2"])
def test_any_factor(module, name):
    function = getattr(module.functional, f"adjust_{name}")
    factors = [0.0, 1.0, 1, -0.5, 0.5, 0.25, -2.0, 3e6, math.inf, "1"]
    transforms = [lambda image, factor=factor: function(image, factor) for factor in factors]
    for source in ("colour", "grey as colour"):
        assert_unchanged(transforms, SOURCES[source], seeds=1)


@pytest.mark.parametrize("offset", [-1e-7, -1e-12, 0, 1e-12, 1e-7])
def test_a_chance_next_to_the_draw(offset):
    chance = torch.rand(1, generator=torch.Generator().manual_seed(0)).item() + offset
    transforms = [
        v1.RandomHorizontalFlip(chance),
        v1.RandomGrayscale(chance),
        v1.RandomApply([v1.CenterCrop(9)], chance),
    ]
    assert_unchanged(transforms, SOURCES["colour"], seeds=1)


def test_the_hue_of_tensors(monkeypatch):
    image = v2.functional.to_image(picture(1, 50, 40))
    plain = image.as_subclass(torch.Tensor)
    taken = [image, plain, plain.contiguous(), plain[:, ::2, 3:], plain[:, :1]]
    left = [plain[:1], plain[None], plain / 255, plain[:, :0]]

    def outcomes():
        results = [v2.functional.adjust_hue(each, 0.13) for each in taken + left]
        return [(type(each), each.dtype, each.stride(), each.tolist()) for each in results]

    expected, before = outcomes(), plain.clone()
    monkeypatch.setattr(_core, "pixels_turn_hue", mock.Mock(wraps=_core.pixels_turn_hue))
    with deferring():
        assert outcomes() == expected
    assert _core.pixels_turn_hue.call_count == len(taken)
    assert torch.equal(plain, before)


def test_jitter_keeps_the_image_deferred():
    with deferring() as tally:
        v1.Compose([v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.ToTensor()])(SOURCES["colour"]())
    assert (total(tally, counts.DECODED), total(tally, counts.FORCED)) == (1, 0)


def test_hooks_and_subclasses_still_run():
    class Darker(v1.ColorJitter):
        def forward(self, image):
            return super().forward(image).point(lambda level: level // 2)

    hooked, replaced = v1.ColorJitter(0.4), v1.ColorJitter(0.4)
    hooked.register_forward_hook(lambda module, inputs, image: image.rotate(90))
    replaced.forward = lambda image: image.rotate(180)
    assert_unchanged([Darker(0.4), hooked, replaced], SOURCES["colour"], seeds=1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:FutureWarning")
def test_the_transforms_can_still_be_scripted():
    pixels = v1.functional.pil_to_tensor(picture(0, 20, 20))

    def scripted():
        inner = torch.nn.ModuleList([v1.ColorJitter(0.4, 0.4), v1.RandomGrayscale(0.5)])
        module = torch.jit.script(v1.RandomApply(inner, 1.0))
        torch.manual_seed(0)
        return module(pixels)

    with deferring():
        ours = scripted()
    assert torch.equal(ours, scripted())
