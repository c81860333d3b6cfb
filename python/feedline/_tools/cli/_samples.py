"""Paints landscapes that cost a decoder about what ImageNet's photos do. Needs Pillow."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from feedline._tools.cli._progress import Progress

_Floats = NDArray[np.float32]


@dataclass(frozen=True)
class _Scenery:
    zenith: str
    horizon: str
    sun: str
    far_land: str
    near_land: str
    roughness: float
    cloud_cover: float = 0.6
    lake: bool = False
    trees: str | None = None
    flowers: tuple[str, ...] = ()


_CLASSES = {
    "alps": _Scenery("#2563b8", "#cfe4f5", "#fffbe8", "#93a7c9", "#4d7a3c", 1.0, trees="#1d4028"),
    "autumn": _Scenery("#5b93c9", "#f7e3bd", "#fff3cf", "#b98a63", "#b5541d", 0.4, trees="#47391a"),
    "desert": _Scenery("#2f86c9", "#f8dfb4", "#fffbe8", "#e6b583", "#c9692c", 0.1, cloud_cover=0.2),
    "fjord": _Scenery("#3478b5", "#dcebf0", "#ffffff", "#7fa0b5", "#2c5a48", 0.9, lake=True),
    "meadow": _Scenery(
        "#3b8be0", "#e2f2fa", "#fffbe0", "#8fb8a0", "#58962f", 0.2,
        flowers=("#e5352b", "#ffd93b", "#ffffff", "#9d6fe0"),
    ),
    "night": _Scenery("#0a1238", "#3d6f9c", "#f2f4ff", "#30507c", "#18283f", 0.7, 0.15, lake=True),
    "sunset": _Scenery("#45307d", "#ff9a4a", "#ffeeb0", "#b8566f", "#46284f", 0.5, lake=True),
    "winter": _Scenery("#6f9bd1", "#fbe3e0", "#fff7ea", "#a3b3d6", "#e3ebf5", 0.8, trees="#27484c"),
}  # fmt: skip

_SIZES = ((500, 375), (500, 375), (500, 375), (500, 333), (500, 333), (375, 500), (640, 480))
# Painting takes far longer than loading, so larger sets repeat these with other bytes.
_PAINTINGS = 64
_NOISE_SIDE = 1024
_RIDGES = 4


def _colour(name: str) -> _Floats:
    return np.array(ImageColor.getrgb(name), np.float32)


def _mix(start: _Floats, end: _Floats, share: _Floats) -> _Floats:
    mixed: _Floats = start + (end - start) * np.clip(share, 0, 1)[..., None]
    return mixed


class _Painter:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._clouds, self._ground, self._grain = map(self._noise, (1.7, 1.2, 0.3))

    def _noise(self, falloff: float) -> _Floats:
        """Unit noise whose amplitude falls with frequency, as that of nature does."""
        frequency = np.hypot(np.fft.fftfreq(_NOISE_SIDE)[:, None], np.fft.rfftfreq(_NOISE_SIDE))
        phase = np.exp(2j * np.pi * self._rng.random(frequency.shape))
        noise = np.fft.irfft2(phase / (frequency + 3 / _NOISE_SIDE) ** falloff)
        return np.asarray(noise / noise.std(), np.float32)

    def _patch(self, noise: _Floats, height: int, width: int, squeeze: int = 1) -> _Floats:
        rows = (self._rng.integers(_NOISE_SIDE) + squeeze * np.arange(height)) % _NOISE_SIDE
        left = self._rng.integers(_NOISE_SIDE - width)
        return noise[rows, left : left + width]

    def _sky(self, scenery: _Scenery, height: int, width: int) -> _Floats:
        y, x = ((axis / height).astype(np.float32) for axis in np.ogrid[:height, :width])
        horizon, sun = _colour(scenery.horizon), _colour(scenery.sun)
        sky = _mix(_colour(scenery.zenith), horizon, y * np.float32(2.1))
        sun_x, sun_y = self._rng.uniform(0.2, 0.8) * width / height, self._rng.uniform(0.14, 0.3)
        distance = np.hypot(x - sun_x, y - sun_y)
        sky = _mix(sky, sun, np.maximum((0.045 - distance) * 200, 0.9 * np.exp(-8 * distance)))
        clouds = np.clip(self._patch(self._clouds, height, width, squeeze=3) * 0.7, 0, 1)
        return _mix(sky, (sun + horizon) / 2, clouds * np.float32(scenery.cloud_cover))

    def _add_ridge(self, pixels: _Floats, scenery: _Scenery, nearness: float, floor: float) -> None:
        height, width, _ = pixels.shape
        x = np.linspace(0, self._rng.uniform(3, 9), width) + self._rng.uniform(0, 7)
        rough = scenery.roughness * (1 - 0.7 * nearness)
        outline = 0.04 * np.sin(x) + 0.06 * rough * self._patch(self._clouds, 1, width)[0]
        outline = height * (0.42 + (floor - 0.42) * nearness + outline)
        top = max(int(outline.min()), 0)
        depth = (np.arange(top, height)[:, None] - outline).astype(np.float32)
        far, near = _colour(scenery.far_land), _colour(scenery.near_land)
        land = _mix(far + (near - far) * nearness, _colour(scenery.horizon), depth / height * 0.8)
        texture = self._patch(self._ground, height - top, width, squeeze=2)
        land *= 1 + (0.04 + 0.06 * nearness) * texture[..., None]
        pixels[top:] = _mix(pixels[top:], land, depth)

    def _add_lake(self, pixels: _Floats, shore: int) -> None:
        height, width, _ = pixels.shape
        ripples = self._patch(self._ground, height - shore, width, squeeze=7)
        rows = shore - 1.3 * np.arange(height - shore)[:, None] + 4 * ripples
        mirrored = pixels[np.clip(rows.astype(int), 0, shore), np.arange(width)]
        pixels[shore:] = mirrored * (0.8 + 0.05 * ripples[..., None])

    def _add_plants(self, image: Image.Image, scenery: _Scenery) -> None:
        draw = ImageDraw.Draw(image)
        for nearness in np.sort(self._rng.random(22 if scenery.trees else 260)):
            x = self._rng.uniform(0, image.width)
            y = image.height * (0.78 + 0.24 * nearness)
            if scenery.trees:
                tall = image.height * (0.07 + 0.2 * nearness**2)
                for tier in range(9):
                    shade = _colour(scenery.trees) * self._rng.uniform(0.75, 1.35)
                    base, reach = y - tall * tier / 10, tall * (9.5 - tier) / 40
                    corners = [(x - reach, base), (x + reach, base), (x, base - tall / 4)]
                    draw.polygon(corners, fill=tuple(int(level) for level in shade))
            elif scenery.flowers:
                radius = 1 + 4 * nearness**2
                petals = scenery.flowers[self._rng.integers(len(scenery.flowers))]
                draw.line([(x, y), (x + radius / 2, y + 5 * radius)], fill="#2c5e1c")
                draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=petals)

    def paint(self, scenery: _Scenery) -> bytes:
        width, height = _SIZES[self._rng.integers(len(_SIZES))]
        pixels = self._sky(scenery, height, width)
        for ridge in range(_RIDGES):
            self._add_ridge(pixels, scenery, ridge / (_RIDGES - 1), 0.6 if scenery.lake else 0.72)
        if scenery.lake:
            self._add_lake(pixels, int(0.66 * height))
        image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))
        self._add_plants(image, scenery)
        grain = np.stack([self._patch(self._grain, height, width) for _ in range(3)], axis=-1)
        grainy = np.asarray(image) + 1.5 * grain + 3 * grain[..., 1:2]
        jpeg = io.BytesIO()
        # Three quarters of ImageNet's files keep their chroma whole, at a high quality.
        Image.fromarray(np.clip(grainy, 0, 255).astype(np.uint8)).save(
            jpeg, "JPEG", quality=95, subsampling=0 if self._rng.random() < 0.75 else 2
        )
        return jpeg.getvalue()


def write_samples(folder: Path, count: int) -> None:
    """Fills an image folder with JPEG files, of which no two have the same bytes."""
    painter = _Painter()
    names = list(_CLASSES)
    paintings = min(count, _PAINTINGS)
    with Progress("Making sample images", count) as progress:
        for first in range(paintings):
            name = names[first % len(names)]
            jpeg = painter.paint(_CLASSES[name])
            after_jfif = 4 + int.from_bytes(jpeg[4:6], "big")
            (folder / name).mkdir(parents=True, exist_ok=True)
            for number in range(first, count, paintings):
                comment = b"\xff\xfe\x00\x0c%010d" % number
                content = jpeg[:after_jfif] + comment + jpeg[after_jfif:]
                (folder / name / f"{number:07}.jpg").write_bytes(content)
                progress.advance(1)
