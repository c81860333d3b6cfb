"""WebDataset shards in which sample i has the label i."""

import io
import itertools
import tarfile

import feedline as fl


def write_shards(folder, sizes, suffix=".tar", first=0, padding=0, corrupt=()):
    """Returns the pattern that names them. A corrupt sample's label is no number."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(first)
    for shard, size in enumerate(sizes):
        mode = "w:gz" if suffix.endswith("gz") else "w"
        with tarfile.open(folder / f"{shard:03}{suffix}", mode) as tar:
            for number in itertools.islice(numbers, size):
                members = {"cls": b"oops" if number in corrupt else b"%d" % number}
                for name, data in (members | ({"bin": bytes(padding)} if padding else {})).items():
                    info = tarfile.TarInfo(f"{number:06}.{name}")
                    info.size = len(data)
                    tar.addfile(info, io.BytesIO(data))
    return str(folder / f"*{suffix}")


def numbered(pattern, **options):
    return fl.webdataset(pattern, **options).keep("cls")


def labels(batches):
    """Of the samples that count."""
    return [int(label) for batch in batches for label in batch["cls"][batch["__valid__"]]]
