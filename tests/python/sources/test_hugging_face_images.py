"""An image column of Hugging Face gives the pixels that `datasets` gives."""

import io

import datasets
import numpy as np
import pytest
from PIL import Image
from pipelines import noise

import feedline as fl
from feedline import ops

COLUMNS = ["image", "mask", "depth"]


def oriented(pixels, file_format, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, file_format, exif=exif)
    return file.getvalue()


@pytest.fixture(params=["parquet", "arrow", "paths"])
def pair(request, tmp_path):
    """The same rows, with all eight EXIF orientations, in `datasets` and in Feedline."""
    rows = []
    for turn in range(1, 9):
        pixels = noise(100, 200, turn)
        files = oriented(pixels, "JPEG", turn), *[oriented(pixels[..., 0], "PNG", turn)] * 2
        rows.append({})
        for name, file in zip(COLUMNS, files, strict=True):
            (path := tmp_path / f"{name}{turn}").write_bytes(file)
            rows[-1][name] = str(path) if request.param == "paths" else file
    features = datasets.Features(dict.fromkeys(COLUMNS, datasets.Image()))
    theirs = datasets.Dataset.from_list(rows, features)
    if request.param != "parquet":
        return theirs, fl.arrow(theirs)
    theirs.to_parquet(tmp_path / "rows.parquet")
    return theirs, fl.parquet(tmp_path / "rows.parquet")


def test_images_and_their_maps_are_upright(pair):
    theirs, ours = pair
    data = ours.map(ops.decode_mask(), ops.decode_depth(), ops.decode_image())
    with fl.Loader(data.batch(1)) as loader:
        for batch, expected in zip(loader, theirs, strict=True):
            for name in COLUMNS:
                np.testing.assert_array_equal(batch[name][0], np.asarray(expected[name]))


def test_they_are_grouped_by_their_upright_shapes(pair):
    data = pair[1].keep("image").map(ops.decode_image(), ops.resize_to_bucket([(32, 16), (16, 32)]))
    with fl.Loader(data.batch(8, group_by="aspect_ratio")) as loader:
        assert sorted(batch["image"].shape for batch in loader) == [(4, 16, 32, 3), (4, 32, 16, 3)]
