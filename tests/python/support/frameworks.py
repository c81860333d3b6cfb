"""The large packages that only `make test-all` installs."""

import importlib
import os

FRAMEWORKS = {
    *("accelerate", "albumentations", "cv2", "datasets", "jax", "lightning", "open_clip", "ray"),
    *("kaldi_native_fbank", "pandas", "polars", "sklearn", "torchaudio"),
    *("timm", "torch", "torchdata", "torchvision", "transformers"),
}


def optional(module):
    """The module, or a stand-in if it is not installed. For files with tests of both tiers."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in FRAMEWORKS:
            raise
        return Absent(error.name)


class Absent:
    """Lets a file define its classes and list its cases. A test that calls it fails."""

    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        if name.startswith("_") or name == "pytestmark":
            raise AttributeError(name)
        return self

    def __call__(self, *_, **__):
        if "PYTEST_CURRENT_TEST" in os.environ:
            raise ImportError(f"this test needs {self._package}; mark it pytest.mark.frameworks")
        return self

    def __mro_entries__(self, bases):
        return ()

    def __instancecheck__(self, value):
        return False
