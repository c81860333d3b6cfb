"""Clips of video, beside torchcodec and decord.

    python benchmarks/video.py clips VIDEO... [--rounds 3] [--seconds 2]
    python benchmarks/video.py remote VIDEO [--clips 20]

clips   For each file, 16 frames at stride 4 from a random start, with a random resized crop to 224,
        as uint8 in batches of 4. Feedline's packet index is in its cache. The peers run in
        PyTorch's workers, one a core with one FFmpeg thread each, and open the file for each clip,
        as in an epoch over many files. torchcodec seeks approximately, which spares it a scan, and
        runs in two ways: with torchvision's resize, and with its decoder's own crop and resize. The
        loaders take turns, and a ratio is the median of each round's, against its fastest peer.
remote  The video, repeated for 10 minutes, in a MinIO: the share of its bytes that a new process
        downloads for one clip of 2 seconds, with nothing but the packet index in the cache.

It needs `pip install torchcodec decord`.
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import common

import feedline as fl
from feedline import ops

sys.path.insert(0, str(common.ROOT / "tests/python/support"))

FRAMES, STRIDE, SIZE, BATCH_SIZE = 16, 4, 224, 4
SPAN = (FRAMES - 1) * STRIDE + 1


def clip_count(clips):
    if tuple(clips.shape[1:]) not in ((FRAMES, SIZE, SIZE, 3), (FRAMES, 3, SIZE, SIZE)):
        sys.exit(f"a batch is {clips.shape}, unlike the recipe's")
    return len(clips)


def feedline_rate(path, seconds):
    data = fl.files([path]).select([0] * 4096)
    data = data.map(ops.decode_video(frames=FRAMES, stride=STRIDE), ops.random_resized_crop(SIZE))
    with fl.Loader(data.batch(BATCH_SIZE), threads=common.CORES, world_size=1) as loader:
        counts = (clip_count(batch["video"]) for batch in common.endless(loader))
        return common.burst_rate(counts, common.CORES, seconds)


class PeerClips:
    """A PyTorch dataset. Each peer is imported in its workers alone."""

    def __init__(self, path, peer):
        import av

        with av.open(str(path)) as file:
            stream = file.streams.video[0]
            self.shape = stream.height, stream.width
            self.length = sum(bool(packet.size) for packet in file.demux(stream))
        self.path, self.read = str(path), getattr(self, peer)

    def __len__(self):
        return 1 << 20

    def __getitem__(self, _):
        import torch
        from torchvision.transforms import v2

        first = int(torch.randint(max(self.length - SPAN, 0) + 1, ()))
        indices = [min(first + STRIDE * i, self.length - 1) for i in range(FRAMES)]
        stand_in = torch.empty((1, *self.shape), device="meta")
        return self.read(
            indices, v2.RandomResizedCrop.get_params(stand_in, (0.08, 1), (3 / 4, 4 / 3))
        )

    @staticmethod
    def resized(frames, box):
        from torchvision.transforms.v2.functional import resized_crop

        return resized_crop(frames, *box, [SIZE, SIZE], antialias=True)

    def open_torchcodec(self, **options):
        from torchcodec.decoders import VideoDecoder

        return VideoDecoder(self.path, seek_mode="approximate", num_ffmpeg_threads=1, **options)

    def torchcodec(self, indices, box):
        return self.resized(self.open_torchcodec().get_frames_at(indices).data, box)

    def torchcodec_fused(self, indices, box):
        from torchcodec.transforms import RandomCrop, Resize

        decoder = self.open_torchcodec(transforms=[RandomCrop(box[2:]), Resize((SIZE, SIZE))])
        return decoder.get_frames_at(indices).data

    def decord(self, indices, box):
        import decord

        decord.bridge.set_bridge("torch")
        frames = decord.VideoReader(self.path, num_threads=1).get_batch(indices)
        return self.resized(frames.permute(0, 3, 1, 2), box)


def peer_rate(dataset, seconds):
    """0 if the peer cannot read the file."""
    import torch

    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=common.CORES, timeout=60)
    try:
        return common.burst_rate(map(clip_count, loader), common.CORES, seconds)
    except Exception as error:
        print(f"{dataset.path}: {str(error).strip().splitlines()[-1][:200]}", file=sys.stderr)
        return 0


def run_clips(args, scratch):
    import torchcodec.decoders  # noqa: F401 - once, and not in each worker
    import torchvision.transforms.v2  # noqa: F401

    peers, rows = ("torchcodec", "torchcodec_fused", "decord"), []
    for path in args.videos:
        runs = {"Feedline": partial(feedline_rate, path, args.seconds)}
        runs |= {name: partial(peer_rate, PeerClips(path, name), args.seconds) for name in peers}
        rates = common.in_turns(runs, args.rounds)
        ratios = [own / max(others) for own, *others in zip(*rates.values(), strict=True)]
        medians = [f"{sorted(each)[len(each) // 2]:.1f}" for each in rates.values()]
        rows.append((path.name, *medians, common.median_and_range(ratios, ".2f")))
    print(common.table(("Clips a second", "Feedline", *peers, "Ratio"), rows))


def read_clip(job):
    data = fl.files([job.uri]).map(ops.decode_video(frames=job.frames, fps=job.frames / 2))
    with fl.Loader(data.batch(1), seed=job.seed, threads=0, world_size=1) as loader:
        return next(iter(loader))["frame_indices"][0].tolist()


def run_remote(args, scratch):
    import servers

    long = scratch / f"long{args.videos[0].suffix}"
    repeat = ["-stream_loop", "-1", "-i", args.videos[0], "-t", "600", "-c", "copy", long]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *repeat], check=True)
    servers.isolate(os.environ)
    with (
        servers.Minio(scratch / "minio") as minio,
        servers.Proxy(servers.build_proxy(scratch), minio.port, scratch / "log") as proxy,
    ):
        uri = minio.make_bucket().put(long.name, long.read_bytes())
        os.environ.update(servers.environment_for(proxy.url), AWS_DEFAULT_REGION="us-east-1")
        shares = []
        for seed in range(args.clips + 1):
            for blocks in (scratch / "cache").glob("blocks*"):
                shutil.rmtree(blocks)
            proxy.clear()
            common.run_child(sys.executable, __file__, {"uri": uri, "frames": 16, "seed": seed})
            shares.append(100 * sum(proxy.downloaded().values()) / long.stat().st_size)
    print(f"{long.stat().st_size:,} bytes. Downloaded with no index: {shares[0]:.2f}%")
    print(f"With the index: {common.median_and_range(shares[1:], '.2f')}%")


def main():
    common.serve_child(read_clip)
    parser = common.make_parser(__doc__)
    parser.add_argument("case", choices=("clips", "remote"))
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--clips", type=int, default=20)
    args = parser.parse_args()
    if args.json:
        parser.error("this benchmark prints only tables")
    with common.scratch_folder() as scratch:
        (run_clips if args.case == "clips" else run_remote)(args, scratch)


if __name__ == "__main__":
    main()
