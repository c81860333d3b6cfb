"""Measures downloads over TLS, and the CPU time of each network thread, against MinIO on loopback.

    python benchmarks/https.py [--against FOLDER] [--rounds 5] [--seconds 2]

FOLDER holds the package of another build. Every run is a new process that keeps 64 reads in flight,
past the cache, and the builds alternate. The server shares the cores, so on a small machine it sets
the rate. The busiest thread's CPU time for a GB bounds the rate on a large one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import common

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python/support"))
import servers

OBJECTS, OBJECT_BYTES, DEPTH = 16, 8 << 20, 64
READ_BYTES = {"2 MiB": 2 << 20, "128 KiB": 128 << 10}


def network_seconds():
    threads = sorted(Path("/proc/self/task").iterdir())
    return [
        int((thread / "schedstat").read_text().split()[0]) / 1e9
        for thread in threads
        if (thread / "comm").read_text() == "fl-network\n"
    ]


def measure(bucket_uri, read_bytes, seconds):
    from feedline import _core

    extents = tuple(
        (f"{bucket_uri}/{number}".encode(), offset, read_bytes)
        for offset in range(0, OBJECT_BYTES, read_bytes)
        for number in range(OBJECTS)
    )

    def read(duration):
        return _core.probe_reads(extents, DEPTH, read_bytes, round(duration * 1e9), 60 * 10**9)

    for _ in range(10):  # opens the connections, since handshakes are not what is measured
        if len(os.listdir("/proc/self/fd")) < DEPTH + 8:
            read(0.5)
    read(0.5)
    before = network_seconds()
    _, size, elapsed_ns, *_ = read(seconds)
    used = [end - start for start, end in zip(before, network_seconds(), strict=True)]
    return [size / elapsed_ns, len(used), sum(used) / size * 1e9, max(used) / size * 1e9]


def compare(bucket_uri, args):
    builds = common.builds(args.against)
    print("reads    build   GB/s  threads  CPU s/GB  of the busiest")
    for name, read_bytes in READ_BYTES.items():
        command = [sys.executable, __file__, "--run", bucket_uri, str(read_bytes)]
        command += ["--seconds", str(args.seconds)]
        runs = {build: [] for build in builds}
        for _ in range(args.rounds):
            for build, variables in builds.items():
                output = subprocess.check_output(command, env=os.environ | variables)
                runs[build].append(json.loads(output))
        for build, results in runs.items():
            rate, threads, total, busiest = map(statistics.median, zip(*results, strict=True))
            print(f"{name:8} {build:6} {rate:5.3f} {threads:8.0f} {total:9.2f} {busiest:15.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print(json.dumps(measure(args.run[0], int(args.run[1]), args.seconds)))
        return
    servers.isolate(os.environ)
    with tempfile.TemporaryDirectory() as folder, servers.Minio(folder, tls=True) as server:
        bucket = server.make_bucket()
        for number in range(OBJECTS):
            bucket.put(str(number), os.urandom(OBJECT_BYTES))
        os.environ.update(servers.environment_for(server.url), AWS_CA_BUNDLE=server.certificate)
        compare(bucket.uri, args)


if __name__ == "__main__":
    main()
