"""open_clip's training: photos and captions in tar shards, batched by webdataset itself."""

from pathlib import Path

import open_clip
import webdataset

SHARDS = 4


def write_shards(inputs):
    paths = [inputs.scratch / f"captions-{number}.tar" for number in range(SHARDS)]
    for number, shard in enumerate(paths):
        if shard.exists():
            continue
        with webdataset.TarWriter(str(shard)) as writer:
            for row, (path, label) in enumerate(inputs.photos()[number::SHARDS]):
                caption = f"a picture of something from class {label}"
                jpeg = Path(path).read_bytes()
                writer.write({"__key__": f"{number}-{row}", "jpg": jpeg, "txt": caption})
    return [str(path) for path in paths]


def make(inputs):
    preprocess = open_clip.image_transform(224, is_train=True)
    tokenizer = open_clip.SimpleTokenizer()
    stages = [
        webdataset.SimpleShardList(write_shards(inputs)),
        webdataset.split_by_worker,
        webdataset.tarfile_to_samples(),
        webdataset.shuffle(bufsize=100, initial=50, seed=1),  # or it seeds itself from the clock
        webdataset.decode("pilrgb"),
        webdataset.rename(image="jpg;png;jpeg;webp", text="txt"),
        webdataset.map_dict(image=preprocess, text=lambda text: tokenizer(text)[0]),
        webdataset.to_tuple("image", "text"),
        webdataset.batched(inputs.batch_size),
    ]
    return webdataset.DataPipeline(*stages), {"batch_size": None}
