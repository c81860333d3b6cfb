"""Videos and recordings, for the commands that time a recipe on a path."""

import feedline as fl
from feedline import _core, ops
from feedline._base import kinds
from feedline._base.paths import shown, storage_traits
from feedline._tools.cli._common import CommandError
from feedline._tools.cli._data import is_folder, open_data

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
_KEYWORDS = {kinds.VIDEOS: "videos", kinds.RECORDINGS: "audio"}


def _open_files(path: str, kind: kinds.Kind) -> tuple[fl.Dataset, str]:
    return fl.files(path, extensions=_KEYWORDS[kind]), kind.noun


def _open_remote_folder(path: str) -> tuple[fl.Dataset, str | None]:
    try:
        return open_data(path), None
    except ValueError as error:
        for kind in _KEYWORDS:
            try:
                return _open_files(path, kind)
            except (ValueError, FileNotFoundError):
                continue
        raise error from None


def open_path(path: str) -> tuple[fl.Dataset, str | None]:
    """Also "videos" or "recordings", if that is what the field "data" then holds."""
    if is_folder(path) and storage_traits(path).is_remote:
        return _open_remote_folder(path)
    found = kinds.contents_of(path).main
    if found in _KEYWORDS:
        return _open_files(path, found)
    data = open_data(path)
    if data._node.name == "manifest":
        kind = kinds.kind_of_name(shown(_core.row_extents(data._handle, 0)[0][0]).partition("?")[0])
        if kind in _KEYWORDS:
            return data.keep("image").rename(image="data"), kind.noun
    return data, None


def crop(recipe: str) -> tuple[ops.Op, ...]:
    """What is done to an image or a clip."""
    if recipe == "train":
        return ops.random_resized_crop(224), ops.random_horizontal_flip(), ops.normalize(MEAN, STD)
    return ops.resize(256), ops.center_crop(224), ops.normalize(MEAN, STD)


def apply_recipe(data: fl.Dataset, noun: str, recipe: str) -> fl.Dataset:
    is_training = recipe == "train"
    data = data.shuffle() if is_training else data
    try:
        if noun == "videos":
            decode = ops.decode_video(stride=4, start="random" if is_training else "center")
            return data.map(decode, *crop(recipe)).keep("video")
        decode = ops.decode_audio(
            "data", 16_000, seconds=5, start="random" if is_training else "center"
        )
        features = ops.mel_spectrogram(hop_length=160, n_mels=80, log_mel="log")
        return data.map(decode, features).keep("spectrogram")
    except ImportError as error:
        raise CommandError(str(error)) from error
