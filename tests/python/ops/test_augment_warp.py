"""Warps and the policies that use them, against torchvision on Pillow images."""

import itertools
from collections import Counter

import numpy as np
import pytest
from augmented import apply, assert_drawn_from, distance, draws, on_pillow, photo
from frameworks import optional
from PIL import Image
from pipelines import noise
from scipy import stats

import feedline as fl
from feedline import ops

torch = optional("torch")
v1 = optional("torchvision.transforms")
v2 = optional("torchvision.transforms.v2")
functional = v2.functional
InterpolationMode = v2.InterpolationMode

PICTURES = [noise(37, 52), noise(20, 301), noise(31, 31)[..., 0], noise(1, 1), noise(9, 1)]
TOLERANCES = {"nearest": 0, "bilinear": 1, "bicubic": 1}


def assert_like(ours, expected, interpolation):
    assert distance(ours, expected) <= TOLERANCES[interpolation]


@pytest.mark.frameworks
@pytest.mark.parametrize("interpolation", TOLERANCES)
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (3, 11.5), "fill": 200}])
def test_rotation(interpolation, options):
    for pixels, angle in itertools.product(PICTURES, [0, 0.3, 17, -61.7, 90, 180, -90, 222.2, 725]):
        ours = apply(pixels, ops.random_rotation((angle, angle), interpolation, **options))
        mode = InterpolationMode(interpolation)
        assert_like(
            ours, on_pillow(functional.rotate, pixels, angle, mode, **options), interpolation
        )


@pytest.mark.frameworks
@pytest.mark.parametrize("interpolation", TOLERANCES)
def test_affine(interpolation):
    rng = np.random.default_rng(0)
    for trial in range(100):
        pixels = PICTURES[trial % len(PICTURES)]
        angle, shear_x, shear_y = rng.uniform(-1, 1, 3) * (180, 60, 60) * (rng.random(3) < 0.6)
        scale = rng.choice([1, 0.5, 1.5, 0.001, rng.uniform(0.3, 3)])
        center = [None, [0, 0], rng.uniform(-9, 40, 2).tolist()][trial % 3]
        fill = rng.integers(0, 256, 3 if pixels.ndim == 3 else 1).tolist()
        shear = (shear_x, shear_x, shear_y, shear_y)
        step = ops.random_affine(
            (angle, angle), None, (scale, scale), shear, interpolation, fill, center
        )
        mode = InterpolationMode(interpolation)
        expected = on_pillow(
            functional.affine, pixels, angle, [0, 0], scale, [shear_x, shear_y], mode, fill, center
        )
        assert_like(apply(pixels, step), expected, interpolation)


@pytest.mark.frameworks
def test_affine_shifts_by_whole_pixels_after_the_turn():
    pixels = noise(10, 20)
    shifts = {
        on_pillow(functional.affine, pixels, 20, shift, 1, 0).tobytes(): shift
        for shift in itertools.product(range(-2, 3), range(-1, 2))
    }
    step = ops.random_affine((20, 20), translate=(0.1, 0.1))
    counts = Counter(shifts[image.tobytes()] for image in draws(pixels, 3200, step))
    shares = np.outer([1, 2, 2, 2, 1], [1, 2, 1]).ravel() / 32
    assert stats.chisquare([counts[s] for s in shifts.values()], shares * 3200).pvalue > 0.001


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomRotation", {"degrees": 70}),
        ("RandomAffine", {"degrees": (0, 40), "scale": (0.7, 1.1), "shear": 25}),
        ("RandomAffine", {"degrees": 0, "translate": (0.2, 0.1), "shear": (-5, 9, 0, 30)}),
    ],
)
def test_a_mark_lands_where_torchvision_puts_it(name, options):
    pixels = np.zeros((40, 48), np.uint8)
    pixels[9:14, 28:33] = 255
    step = {"RandomRotation": ops.random_rotation, "RandomAffine": ops.random_affine}[name]
    ours = draws(pixels, 600, step(**options, interpolation="bilinear"))
    torch.manual_seed(0)
    transform = getattr(v2, name)(**options, interpolation=InterpolationMode.BILINEAR)
    theirs = np.stack([on_pillow(transform, pixels) for _ in range(600)])
    for grid in np.mgrid[:40, :48]:
        places = [(each * grid).sum((1, 2)) / each.sum((1, 2)) for each in (ours, theirs)]
        assert stats.ks_2samp(*places).pvalue > 0.001


@pytest.mark.parametrize("step", [ops.random_affine(30, (0.2, 0.2)), ops.rand_augment(1, 20)])
def test_boxes_and_masks_move_with_the_image(step):
    """This magnitude shears by 0.2, which puts places on the boundary of two pixels."""
    mask = np.zeros((1, 60, 80), np.uint8)
    mask[:, 22:38, 30:50] = 1
    source = fl.arrays(image=mask * 200, mask=mask, boxes=np.float32([[[30, 22, 50, 38]]]))
    data = source.map(ops.annotate(boxes="boxes", mask="mask")).select([0] * 60)
    batch = fl.Loader(data.map(ops.random_apply([step], 0.9)).batch(60), threads=0).peek()
    assert len({box.tobytes() for box in batch["boxes"]}) > 5
    for image, marked, (box,) in zip(batch["image"], batch["mask"], batch["boxes"], strict=True):
        rows, columns = marked.nonzero()
        assert np.array_equal(marked, mask[0]) or np.array_equal(image, marked * 200)
        assert distance(box, np.array([columns.min(), rows.min(), columns.max(), rows.max()])) < 2.5
    with pytest.raises(ValueError, match="would no longer match"):
        data.map(ops.views({"a": []}))


def outcomes(policy, pixels, bins):
    """Every result of one step of a v1 policy, with its probability."""
    image, found = Image.fromarray(pixels), Counter()
    size = (pixels.shape[:2],) if isinstance(policy, v1.RandAugment) else ()
    space = policy._augmentation_space(policy.num_magnitude_bins, *size)
    for name, (magnitudes, is_signed) in space.items():
        amounts = [float(magnitudes[i]) for i in bins] if magnitudes.ndim else [0.0]
        amounts += [-amount for amount in amounts] if is_signed else []
        for amount in amounts:
            result = v1.autoaugment._apply_op(
                image, name, amount, policy.interpolation, policy.fill
            )
            found[result.tobytes()] += 1 / len(space) / len(amounts)
    return found


@pytest.mark.frameworks
def test_trivial_augment_gives_torchvisions_results_as_often():
    pixels = photo(35, 41)
    chances = outcomes(v1.TrivialAugmentWide(fill=[9, 99, 199]), pixels, range(31))
    assert_drawn_from(draws(pixels, 9000, ops.trivial_augment_wide(fill=(9, 99, 199))), chances)


@pytest.mark.frameworks
@pytest.mark.parametrize(("magnitude", "bins"), [(9, 31), (0, 31), (30, 31), (15, 31), (4, 7)])
def test_rand_augment_gives_torchvisions_results_as_often(magnitude, bins):
    pixels = photo(35, 41)
    chances = outcomes(v1.RandAugment(1, magnitude, bins), pixels, [magnitude])
    assert_drawn_from(draws(pixels, 1000, ops.rand_augment(1, magnitude, bins)), chances)


@pytest.mark.frameworks
def test_rand_augment_takes_two_independent_steps():
    pixels, chances = photo(24, 22), Counter()
    for first, chance in outcomes(v1.RandAugment(), pixels, [9]).items():
        between = np.frombuffer(first, np.uint8).reshape(pixels.shape)
        for second, other in outcomes(v1.RandAugment(), between, [9]).items():
            chances[second] += chance * other
    assert_drawn_from(draws(pixels, 8000, ops.rand_augment()), chances)


@pytest.mark.frameworks
def test_a_policy_interpolates_as_told():
    pixels = photo(20, 24)
    policy = v1.RandAugment(1, 20, interpolation=InterpolationMode.BILINEAR)
    known = np.stack([np.frombuffer(key, np.uint8) for key in outcomes(policy, pixels, [20])])
    ours = draws(pixels, 200, ops.rand_augment(1, 20, interpolation=policy.interpolation))
    distances = np.abs(ours.reshape(200, 1, -1).astype(int) - known).max(axis=2)
    assert distances.min(axis=1).max() <= 1
    assert len(set(distances.argmin(axis=1))) == len(known)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.random_rotation(-5), "degrees must be from 0"),
        (lambda: ops.random_rotation(5, "lanczos"), "interpolation must be one of"),
        (lambda: ops.random_rotation(5, center=[1]), "center takes two numbers"),
        (lambda: ops.random_affine(0, translate=(2, 0)), "translate must be from 0 to 1"),
        (lambda: ops.random_affine(0, scale=(0, 1)), "scale must be from"),
        (lambda: ops.random_affine(0, shear=90), "shear must be from"),
        (lambda: ops.random_affine(0, shear=(1, 2, 3)), "shear takes"),
        (lambda: ops.rand_augment(magnitude=31), "less than num_magnitude_bins"),
        (lambda: ops.trivial_augment_wide(1), "num_magnitude_bins must be from 2"),
        (lambda: apply(noise(4, 4), ops.random_rotation(9, fill=(1, 2))), "fill has 2 numbers"),
        (lambda: apply(noise(4, 4, channels=2), ops.rand_augment()), "1 or 3 channels"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()
