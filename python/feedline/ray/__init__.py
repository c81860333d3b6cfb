"""`feedline.ray.Loader`: batches that are made by Ray actors, on the cores of other machines."""

try:
    import ray as _ray  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("feedline.ray needs Ray: pip install ray", name="ray") from None

from ._loader import Loader

__all__ = ["Loader"]
