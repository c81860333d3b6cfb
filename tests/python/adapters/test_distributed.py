"""Real ranks under torchrun, with gloo and DistributedDataParallel. ranks_job.py is their side."""

import contextlib
import itertools
import subprocess
import sys

import pytest
import servers
from launching import Job
from numbered_shards import write_shards
from PIL import Image
from token_files import write_indexed

pytestmark = pytest.mark.frameworks

SIZES = [31, 8, 11, 9, 24, 1, 13]
SAMPLES = sum(SIZES)
CORRUPT = {0, 5, 31, 60, 96}
DOCUMENTS = 61
REMOTE_SHARDS, REMOTE_SIZE = 24, 16


def joined(lists):
    return sorted(itertools.chain.from_iterable(lists))


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_shards(folder / "clean", SIZES)
    write_shards(folder / "corrupt", SIZES, corrupt=CORRUPT)
    write_indexed(folder / "documents", [1 + row * 5 % 17 for row in range(DOCUMENTS)])
    Image.new("RGB", (2, 2)).save(folder / "picture.png")
    return Job("ranks_job.py", 4, folder, "first")


@pytest.fixture(scope="module")
def two(four):
    return Job("ranks_job.py", 2, four.folder, "give up")


@pytest.fixture(scope="module")
def three(four, minio, proxy_program):
    """Each rank is a node, with a cache folder and a proxy of its own."""
    folder = four.folder / "remote"
    pattern = write_shards(folder, [REMOTE_SIZE] * REMOTE_SHARDS, padding=40_000)
    index = four.folder / "remote.index"
    subprocess.run(
        [sys.executable, "-m", "feedline", "index", pattern, "--output", index], check=True
    )
    uri = minio.make_bucket().put_folder(folder, "train")
    with contextlib.ExitStack() as stack:
        proxies = [
            stack.enter_context(servers.Proxy(proxy_program, minio.port, four.folder / f"proxy{n}"))
            for n in range(3)
        ]
        environment = servers.environment_for(proxies[0].url)
        environment["ENDPOINTS"] = " ".join(proxy.url for proxy in proxies)
        arguments = "download", f"{uri}/*.tar", index
        job = Job("ranks_job.py", 3, four.folder, *arguments, environment=environment)
        job.downloads = [sum(proxy.downloaded().values()) for proxy in proxies]
    job.stored = sum(path.stat().st_size for path in folder.iterdir())
    return job


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("order", ["table", "few rows", "window", "buckets", "groups", "stream"])
def test_uneven_and_corrupt_data_trains_in_step(four, order, on_error):
    good = {
        "few rows": [0, 1, 2],
        "buckets": list(range(DOCUMENTS)),
        "groups": [row for row in range(45) if row % 10 != 3],
    }.get(order, sorted(set(range(SAMPLES)) - CORRUPT))
    for ranks in zip(*four[f"{order}, {on_error}"], strict=True):
        assert len({len(steps) for steps in ranks}) == 1
        shares = [joined(steps) for steps in ranks]
        if order == "stream":  # a rank that runs out goes on with the next one's shards
            assert len(ranks[0]) == 12
            assert all(shares)
            assert set(joined(shares)) <= set(good)
        else:
            assert joined(shares) == good


DISAGREEMENTS = {
    "seed": "the seed is 100 on rank 0 and 101 on rank 3",
    "seed, at once": "the seed is 20",
    "length, at once": "the number of samples is 80 on rank 0 and 81 on rank 3",
    "length": "the number of samples is 60 on rank 0 and 69 on rank 3",
    "rows": "the fingerprint of the rows and the order is",
    "order": "the fingerprint of the rows and the order is",
    "batch size": "the batch size is 2 on rank 0 and 3 on rank 3",
    "drop_last": "the number of steps is 8 on rank 0 and 7 on rank 3",
    "uneven": "uneven is pad on rank 0 and drop on rank 3",
    "steps": "steps_per_epoch is 4 on rank 0 and 5 on rank 3",
    "state": "the starting position is 0 on rank 0 and 16 on rank 3",
    "epoch": "the epoch is 1 on rank 0 and 5 on rank 3",
    "later look": "the epoch is 1 on rank 0 and 2 on rank 3",
    "tensor-parallel seeds": "the seed is 0 on rank 0 and 1 on rank 2",
    "late": "the seed is 2",
}


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_ranks_that_disagree_all_get_the_same_error(four, case):
    (error,) = {outcome["error"] for outcome in four[case]}
    assert DISAGREEMENTS[case] in error


@pytest.mark.parametrize(
    "case",
    [
        "one rank alone",
        "one rank with collectives",
        "looks",
        "made in other orders",
        "tensor parallel",
        "groups with their own data",
        "data of its own",
        "seeds of an unshuffled table",
        "own states of a stream",
        "forked child",
        "switched off",
    ],
)
def test_no_false_alarm(four, case):
    assert four[case] == [{"error": None, "warnings": []}] * 4


@pytest.mark.parametrize("case", ["read in other orders", "seeds in other orders"])
def test_loaders_made_in_a_loop_and_read_with_no_collective_earn_only_a_warning(four, case):
    for outcome in four[case]:
        assert outcome["error"] is None
        assert "42 on rank 0 and 41 on rank 1" in outcome["warnings"][0]


@pytest.mark.parametrize("order", ["table", "window"])
@pytest.mark.parametrize("ranks", ["two", "three"])
def test_a_killed_job_resumes_on_fewer_ranks(four, request, ranks, order):
    assert four.status != 0
    assert "SIGKILL" in four.output
    before = joined(seen[order] for seen in four["before"])
    rest, next_epoch = zip(
        *(s[order] for s in request.getfixturevalue(ranks)["after"]), strict=True
    )
    assert len(before) == 3 * 4 * 3
    assert joined([before, *rest]) == joined(next_epoch) == list(range(SAMPLES))


def test_a_loader_that_was_made_before_the_group_takes_its_share(four):
    assert joined(four["made early"]) == list(range(29))


@pytest.mark.parametrize("case", ["evaluation", "second pass", "dispatch"])
def test_one_ranks_share_does_not_pass_for_the_whole(four, case):
    name = f"{case} {'from' if case == 'dispatch' else 'on'} one rank"
    first, *others = (outcome["error"] for outcome in four[name])
    assert "only the share of rank 0 of 4" in first
    assert others == [None] * 3


def test_nor_does_it_after_the_group_has_ended(three):
    assert all("the process group has ended" in error for error in three["after the group"])


def test_ranks_that_take_turns_at_an_iterable_must_see_the_same_items(four):
    assert joined(four["same items"]) == list(range(40))
    assert any(
        "gives them in another order" in (each["error"] or "") for each in four["other items"]
    )


def test_a_rank_that_gives_up_ends_the_job_with_its_error(two):
    assert two.status != 0
    assert "SampleError: giving up" in two.output
    assert "this disk is broken" in two.output
    assert not list(two.folder.glob("went on*"))


def test_each_node_downloads_its_own_share_once(three):
    for epoch in zip(*three["downloaded"], strict=True):
        assert joined(epoch) == list(range(REMOTE_SHARDS * REMOTE_SIZE))
    assert three.status == 0
    # Each also looks into the first shard, for the fields.
    assert all(size <= three.stored * (1 / 3 + 1.1 / REMOTE_SHARDS) for size in three.downloads)
    assert sum(three.downloads) >= 0.95 * three.stored
