"""The kernels on whole images, beside Pillow and torchvision.

    python benchmarks/pixels.py PHOTO

The photo is resized to 224 x 224 in RGB. The two sides' calls alternate, and each figure is the
least CPU time of one call. Only the peer's time includes allocating its result.
"""

import json
import time
from functools import partial

import common
import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision.transforms import _functional_tensor, functional

from feedline import _core

MATRICES = {"Rotation": (0.9, 0.4, -30, -0.4, 0.9, 50), "Horizontal shear": (1, 0.27, 0, 0, 1, 0)}


def cases(image):
    """Yields a name, the peer's call, a kernel, and its arguments."""
    planes = np.asarray(image).transpose(2, 0, 1).copy()
    both, gray = (planes, np.empty_like(planes)), planes[:1].copy()
    for name, matrix in MATRICES.items():
        for resample in map(Image.Resampling, (0, 2, 3)):
            theirs = partial(image.transform, image.size, Image.Transform.AFFINE, matrix, resample)
            arguments = (*both, matrix, resample, (0, 0, 0))
            yield f"{name}, {resample.name.lower()}", theirs, _core.pixels_affine, arguments
    yield "To grey", partial(image.convert, "L"), _core.pixels_gray, (planes, gray)
    yield "Hue", partial(functional.adjust_hue, image, 0.1), _core.pixels_shift_hue, (*both, 25)
    theirs = partial(Image.blend, image.copy(), image, 1.3)
    yield "Blend", theirs, _core.pixels_blend, (planes.copy(), *both, 1.3)
    yield "Histogram", image.histogram, _core.pixels_histogram, (planes,)
    table = bytes(reversed(range(256))) * 3
    yield "Table", partial(image.point, list(table)), _core.pixels_point, (*both, table)
    yield "`SMOOTH`", partial(image.filter, ImageFilter.SMOOTH), _core.pixels_smooth, both
    theirs = partial(image.filter, ImageFilter.GaussianBlur(2))
    yield "`GaussianBlur(2)`", theirs, _core.pixels_gaussian_blur, (*both, 2, 2)
    for size in (9, 23):
        weights = _functional_tensor._get_gaussian_kernel1d(size, 2.0, torch.float32, "cpu").numpy()
        theirs = partial(functional.gaussian_blur, torch.from_numpy(planes), size, 2.0)
        yield (
            f"torchvision's blur, {size} taps",
            theirs,
            _core.pixels_convolve,
            (*both, weights, weights),
        )


def microseconds(function, *arguments):
    began = time.thread_time_ns()
    function(*arguments)
    return (time.thread_time_ns() - began) / 1000


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("photo")
    parser.add_argument("--rounds", type=int, default=40)
    args = parser.parse_args()
    torch.set_num_threads(1)
    results = {}
    for name, theirs, kernel, arguments in cases(
        Image.open(args.photo).convert("RGB").resize((224, 224))
    ):
        runs = {
            "peer": partial(microseconds, theirs),
            "ours": partial(microseconds, kernel, *arguments),
        }
        results[name] = [min(times) for times in common.in_turns(runs, args.rounds).values()]
    rows = [(name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}") for name, (a, b) in results.items()]
    header = ("Case", "Peer, µs", "Feedline, µs", "Ratio")
    print(json.dumps(results) if args.json else common.table(header, rows))


if __name__ == "__main__":
    main()
