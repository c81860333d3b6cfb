"""arrays, against NumPy's own indexing and its .npy writer."""

import gc
import weakref

import numpy as np
import pytest

import feedline as fl

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
CUBE = np.arange(6 * 4 * 5).reshape(6, 4, 5)


def whole(data):
    with fl.Loader(data.batch(len(data)), threads=0) as loader:
        (batch,) = loader
    return batch


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_comes_from_memory_and_from_every_npy_version(tmp_path, dtype):
    array = (CUBE % 7).astype(dtype)
    fields = {"memory": array}
    for version in (1, 2, 3):
        fields[f"v{version}"] = path = tmp_path / f"{version}.npy"
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
    fields["mapped"] = np.load(path, mmap_mode="r")
    data = fl.arrays(**fields)
    batch = whole(data)
    for name in fields:
        assert_same(batch[name], array)
        assert_same(data[4][name], array[4])


@pytest.mark.parametrize(
    "view",
    [
        CUBE[::2],
        CUBE[::-1],
        CUBE[:, 1],
        CUBE[:, 1, 2],
        CUBE[:, :, ::2],
        CUBE[:, :0],
        CUBE.T,
        np.broadcast_to(CUBE[0], (3, 4, 5)),
        np.frombuffer(b"\0" + CUBE.tobytes(), CUBE.dtype, offset=1),
    ],
)
def test_any_view_gives_its_own_rows(view):
    assert_same(whole(fl.arrays(x=view))["x"], view)


def test_lists_of_text_and_bytes():
    texts, blobs = ["", "é猫", "a\0b"], [b"\xff\0", b"", b"x"]
    batch = whole(fl.arrays(text=texts, blob=blobs))
    assert (batch["text"], batch["blob"]) == (texts, blobs)


def test_no_rows_make_no_batches():
    with fl.Loader(fl.arrays(x=CUBE[:0]).batch(2)) as loader:
        assert list(loader) == []


def test_fields_of_different_lengths_are_both_named():
    with pytest.raises(ValueError, match="'x' has 6 rows but field 'y' has 5"):
        fl.arrays(x=CUBE, y=np.arange(5))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (CUBE.T, "Fortran"),
        (CUBE.astype(">i4"), "big-endian"),
        (CUBE.astype(object), "objects"),
        (CUBE.astype(str), "strings"),
        (CUBE.astype(complex), "'<c16'"),
        (np.zeros(3, "i4,f4"), "structured"),
        (np.array(7), "single number"),
    ],
)
def test_a_file_that_cannot_be_mapped_says_why(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ValueError, match=rf"x\.npy: .*{cause}"):
        fl.arrays(x=str(tmp_path / "x.npy"))


def test_a_file_that_was_cut_short_is_refused(tmp_path):
    file = tmp_path / "x.npy"
    np.save(file, CUBE)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"x\.npy: .*cut short"):
        fl.arrays(x=file)


def test_a_file_may_pass_4_gib(tmp_path):
    sparse = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (5_000_000, 1000))
    sparse[-1] = 7
    assert_same(fl.arrays(x=tmp_path / "x.npy")[4_999_999]["x"], np.full(1000, 7, np.uint8))


def test_an_array_is_held_for_just_as_long_as_it_is_needed():
    array = CUBE.copy()
    alive = weakref.ref(array)
    data = fl.arrays(x=array).shuffle()
    del array
    gc.collect()
    assert alive() is not None
    assert_same(data[5]["x"], CUBE[5])
    del data
    gc.collect()
    assert alive() is None


def test_a_state_follows_the_values_into_a_file(tmp_path):
    def loader(**fields):
        return fl.Loader(fl.arrays(**fields).shuffle().batch(2), threads=0)

    labels = np.arange(6)
    first = loader(x=CUBE[::-1], y=labels)
    next(iter(first))
    np.save(tmp_path / "x.npy", CUBE[::-1])
    second = loader(y=labels, x=tmp_path / "x.npy")
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 2
    with pytest.raises(ValueError, match="dataset"):
        loader(x=CUBE, y=labels).load_state_dict(first.state_dict())


def test_masked_values_do_not_come_back_unmasked():
    with pytest.raises(ValueError, match="'label' has masked values"):
        fl.arrays(label=np.ma.masked_equal([3, -999], -999))
    assert fl.arrays(label=np.ma.masked_equal([3, 4], -999))[1]["label"] == 4
