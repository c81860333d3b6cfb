"""Shards that are read front to back: their order, ranks, resuming and failures."""

import json
import os
import shutil
import sqlite3
import threading
import time
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from numbered_shards import labels, numbered, write_shards
from pipelines import contents, numbers

import feedline as fl

SIZES = [37, 5, 61, 1, 44, 23, 52, 9, 30, 18, 20]
TOTAL = sum(SIZES)


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("stream"), SIZES, ".tar.gz")


@pytest.fixture(scope="module")
def stream(pattern):
    return numbered(pattern)


def draw(sample, rng):
    return sample | {"draw": rng.integers(2**62)}


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("threads", [0, 2])
def test_an_unshuffled_stream_is_in_stored_order(stream, threads):
    loader = fl.Loader(stream.batch(32), threads=threads)
    for epoch in range(2):
        assert loader.epoch == epoch
        assert labels(loader) == list(range(TOTAL))


def test_interleave_takes_a_record_from_each_shard_in_turn(tmp_path):
    data = numbered(write_shards(tmp_path, [3, 1, 2], ".tgz"), interleave=2)
    assert labels(fl.Loader(data.batch(4))) == [0, 3, 1, 4, 2, 5]


def test_a_stream_has_no_length_and_no_rows(stream):
    for ask in (len, iter, lambda data: data[0], lambda data: len(fl.Loader(data))):
        with pytest.raises(TypeError, match="stream"):
            ask(stream)
    for call in (lambda d: d.select([0]), lambda d: d.split([0.5, 0.5]), lambda d: d.bucket(9)):
        with pytest.raises(ValueError, match="needs a table"):
            call(stream)
    assert stream and len(fl.Loader(stream, steps_per_epoch=7)) == 7
    assert "a stream of 11 shard(s)" in stream.explain()


def test_threads_change_no_byte_and_epochs_differ(stream):
    data = stream.shuffle(50).map(draw).batch(16)
    runs = [fl.Loader(data, seed=3, threads=threads) for threads in (0, 1, 4)]
    epochs = [[list(loader) for _ in range(2)] for loader in runs]
    for first, second in epochs:
        assert contents(first + second) == contents(epochs[0][0] + epochs[0][1])
        assert sorted(labels(first)) == sorted(labels(second)) == list(range(TOTAL))
        assert labels(first) != labels(second)
        assert len({int(value) for batch in first + second for value in batch["draw"]}) == 2 * TOTAL
    assert labels(fl.Loader(data, seed=4)) != labels(epochs[0][0])


def test_draws_go_with_the_record_wherever_it_comes(stream):
    def draws(data):
        return {
            int(s["cls"]): (int(s["__id__"]), int(s["draw"]))
            for s in fl.Loader(data.map(draw), seed=0)
        }

    assert draws(stream) == draws(stream.shuffle(40))
    assert draws(stream)[SIZES[0] + 2][0] == (1 << 32) + 2


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 60, 64, TOTAL])
def test_the_epoch_advances_with_its_last_batch(stream, size, drop_last):
    loader = fl.Loader(stream.batch(size, drop_last))
    steps = TOTAL // size if drop_last else -(-TOTAL // size)
    assert [loader.epoch for _ in loader] == [0] * (steps - 1) + [1]


def test_an_epoch_without_a_batch_says_so(stream):
    loader = fl.Loader(stream.batch(TOTAL + 1, drop_last=True))
    with pytest.warns(UserWarning, match="epoch 0 has no steps"):
        assert list(loader) == []
    assert loader.epoch == 1


@pytest.mark.parametrize("steps_per_epoch", [None, 7])
@pytest.mark.parametrize("window", [None, 40, 1000])
def test_resume_at_every_step(stream, window, steps_per_epoch):
    data = (stream.shuffle(window) if window else stream).batch(29)

    def make(threads):
        return fl.Loader(data, seed=1, threads=threads, steps_per_epoch=steps_per_epoch)

    whole, states, batches = make(2), [], []
    for _ in range(3):
        for batch in whole:
            batches.append(batch)
            states.append(through_json(whole.state_dict()))
    for taken, state in enumerate(states[:-1], 1):
        resumed = make(taken % 3)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        rest = [batch for _ in range(resumed.epoch, 3) for batch in resumed]
        assert contents(rest) == contents(batches[taken:])
        assert resumed.state_dict() == states[-1]
    assert max(len(json.dumps(state)) for state in states) < 500


def test_a_state_after_three_samples_loses_none_of_the_buffer(stream):
    first, second = (fl.Loader(stream.shuffle(100).batch(size), seed=0) for size in (3, 50))
    head = labels(islice(first, 1))
    second.load_state_dict(first.state_dict())
    assert head + labels(second) == labels(fl.Loader(stream.shuffle(100).batch(7), seed=0))


def test_a_resume_reads_only_what_it_must(tmp_path):
    data = numbered(write_shards(tmp_path, [300] * 6, ".tgz")).batch(50)
    first, second = fl.Loader(data), fl.Loader(data, threads=0)
    head = labels(islice(first, 25))
    second.load_state_dict(first.state_dict())
    first.close()
    for shard in range(3):
        (tmp_path / f"{shard:03}.tgz").unlink()
    assert head + labels(second) == list(range(1800))


def test_a_consumer_that_reads_ahead_names_its_steps(stream):
    data = stream.shuffle(20).batch(10)
    ahead, resumed = fl.Loader(data), fl.Loader(data)
    batches = list(islice(ahead, 12))
    resumed.load_state_dict(ahead.state_dict(steps=4))
    assert contents(islice(resumed, 8)) == contents(batches[4:])


def test_peek_set_epoch_and_replay_find_their_place(stream):
    data = stream.shuffle(30).map(draw).batch(25)
    whole, jumping = (fl.Loader(data, seed=0, steps_per_epoch=5) for _ in range(2))
    epochs = [list(whole) for _ in range(4)]
    for epoch in (3, 0, 2):
        jumping.set_epoch(epoch)
        assert contents([jumping.peek()]) == contents(epochs[epoch][:1])
        assert contents(jumping) == contents(epochs[epoch])
    assert jumping.replay(2, 53)["draw"] == epochs[2][2]["draw"][3]
    plain = fl.Loader(data, seed=0)
    assert plain.replay(0, TOTAL - 1)["draw"] == list(plain)[-1]["draw"][-1]
    with pytest.raises(ValueError, match="past the end"):
        plain.replay(0, TOTAL)


@pytest.mark.parametrize("ranks", [2, 3, 11, 25])
def test_ranks_get_each_sample_once(stream, ranks):
    data = stream.shuffle(20).batch(8)
    parts = [
        labels(fl.Loader(data, rank=r, world_size=ranks, uneven="exact")) for r in range(ranks)
    ]
    assert sorted(label for part in parts for label in part) == list(range(TOTAL))


@pytest.mark.parametrize(
    ("sizes", "ranks"), [([12, 12, 12], 2), ([30, 0, 0, 6], 4), ([5, 31], 3), ([0, 36], 4)]
)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_every_sample_comes_equally_often(tmp_path, sizes, ranks, is_shuffled):
    data = numbered(write_shards(tmp_path, sizes, ".tgz"))
    data = (data.shuffle(10) if is_shuffled else data).batch(4)
    with pytest.raises(ValueError, match="needs steps_per_epoch"):
        fl.Loader(data, rank=0, world_size=ranks)
    seen = Counter()
    for rank in range(ranks):
        whole, resumed = (
            fl.Loader(data, seed=0, rank=rank, world_size=ranks, steps_per_epoch=3)
            for _ in range(2)
        )
        for _ in range(6):
            resumed.load_state_dict(whole.state_dict())
            epoch = labels(whole)
            assert labels(resumed) == epoch
            seen.update(epoch)
    assert seen == dict.fromkeys(range(36), 2 * ranks)


@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_a_state_is_refused_when_any_shard_has_changed(tmp_path, suffix):
    def make():
        return fl.Loader(numbered(pattern, stream=True).batch(50))

    pattern = write_shards(tmp_path / "first", [300] * 4, suffix)
    first = make()
    head = labels(islice(first, 13))
    state = first.state_dict()
    pattern = pattern.replace("first", "copy")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    second = make()
    second.load_state_dict(state)
    assert head + labels(second) == list(range(1200))
    shutil.copy(copy / f"001{suffix}", copy / f"003{suffix}")
    with pytest.raises(ValueError, match="copy.*a shard has changed since the state was saved"):
        make().load_state_dict(state)


def test_one_shard_serves_two_ranks(tmp_path):
    data = numbered(write_shards(tmp_path, [20], ".tgz")).batch(5)
    parts = [
        labels(fl.Loader(data, seed=0, rank=r, world_size=2, steps_per_epoch=2)) for r in range(2)
    ]
    assert parts == [list(range(0, 20, 2)), list(range(1, 20, 2))]
    last = fl.Loader(data, rank=20, world_size=21, steps_per_epoch=1)
    assert labels(last) == list(range(5))
    nothing = fl.Dataset(data._node.inputs[0]).filter(lambda sample: False).batch(5)
    with pytest.raises(ValueError, match="no sample for rank 1 of 2"):
        fl.Loader(nothing, rank=1, world_size=2, steps_per_epoch=1).peek()


def test_states_of_other_ranks_and_damaged_ones(stream):
    def make(rank, world_size=2, **options):
        return fl.Loader(
            stream.shuffle(20).batch(8), seed=0, rank=rank, world_size=world_size, **options
        )

    zero, one, resumed = (make(rank, steps_per_epoch=20) for rank in (0, 1, 1))
    list(islice(zero, 9))
    state = zero.state_dict()
    with pytest.warns(UserWarning, match="must read its shards from the start"):
        resumed.load_state_dict(state)
    assert labels(resumed) == labels(one)[72:]
    with pytest.raises(ValueError, match="saved on 2 rank"):
        make(0, 3, steps_per_epoch=20).load_state_dict(state)
    with pytest.raises(ValueError, match="each rank of a stream saves and loads its own"):
        make(1, uneven="exact").load_state_dict(make(0, uneven="exact").state_dict())
    with pytest.raises(ValueError, match="damaged"):
        zero.load_state_dict(state | {"marks": state["marks"].replace(",", ",1", 1)})
    with pytest.raises(ValueError, match="another dataset"):
        fl.Loader(stream.shuffle(21), seed=0).load_state_dict(
            fl.Loader(stream.shuffle(20), seed=0).state_dict()
        )


def test_the_shuffle_holds_no_more_than_its_bytes(tmp_path):
    data = numbered(write_shards(tmp_path, [200], ".tgz", padding=10_000))
    order = np.array(labels(fl.Loader(data.shuffle(window_bytes=400_000).batch(50))))
    assert 8 < np.abs(order - np.arange(200)).max() < 20


def test_shards_sorted_by_class_still_give_mixed_batches(tmp_path):
    data = numbered(write_shards(tmp_path, [100] * 16, ".tgz")).shuffle(200).batch(32, True)
    assert np.mean([len(set(batch["cls"] // 100)) for batch in fl.Loader(data)]) > 7


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_shard_that_is_cut_short_is_never_a_short_epoch(tmp_path, on_error):
    pattern = write_shards(tmp_path, [300, 300], ".tgz")
    shard = tmp_path / "001.tgz"
    shard.write_bytes(shard.read_bytes()[:-40])
    loader = fl.Loader(numbered(pattern).batch(50), seed=0, on_error=on_error)
    for epoch in range(2):
        with pytest.raises(ValueError, match=r"001\.tgz.*byte \d+"):
            list(loader)
        assert (loader.epoch, loader.step) == (epoch, 10)


def test_bad_samples_follow_on_error_and_resume_alike(tmp_path):
    bad = {40, 255, 256}
    data = numbered(write_shards(tmp_path, [257], ".tgz", corrupt=bad)).batch(32)
    with pytest.raises(fl.SampleError, match="000040") as caught:
        list(fl.Loader(data))
    assert (caught.value.id, caught.value.position) == (40, 40)
    for on_error, sizes in (("skip", [32, 31] + [32] * 5 + [31, 1]), ("replace", [32] * 8 + [1])):
        loader, resumed = (fl.Loader(data, on_error=on_error, threads=n) for n in (2, 0))
        batches = list(loader)
        assert [len(batch["cls"]) for batch in batches] == sizes
        assert labels(batches) == [n for n in range(257) if n not in bad]
        resumed.load_state_dict(loader.state_dict(steps=8))
        assert contents(resumed) == contents(batches[8:])


def test_a_stream_gives_up_at_its_end_if_too_much_of_it_failed(tmp_path):
    data = numbered(write_shards(tmp_path, [100], ".tgz", corrupt=range(2, 60, 2))).batch(10)
    with pytest.raises(fl.SampleError, match="29 of this epoch's 100 samples.*000058"):
        list(fl.Loader(data, on_error="skip"))


def test_a_filter_keeps_batches_full_and_counts_what_it_drops(stream):
    data = stream.filter(lambda sample: sample["cls"] % 3 == 1).shuffle(30).batch(16)
    loader, resumed = fl.Loader(data), fl.Loader(data, threads=0)
    batches = list(loader)
    assert sorted(labels(batches)) == list(range(1, TOTAL, 3))
    assert {len(batch["cls"]) for batch in batches[:-1]} == {16}
    assert loader.stats()["filtered"] == loader.stats()["epochs"][0]["filtered"] == 200
    resumed.load_state_dict(loader.state_dict(steps=3))
    assert contents(resumed) == contents(batches[3:])


def test_a_filter_sees_the_draws_that_the_batch_gets(stream):
    data = stream.map(draw).filter(lambda sample: sample["draw"] % 2 == 0).batch(16)
    draws = np.concatenate([batch["draw"] for batch in fl.Loader(data)])
    assert 100 < len(draws) < 200 and not (draws % 2).any()


def test_a_filter_that_raises_is_a_bad_sample(stream):
    data = stream.filter(lambda sample: 1 // int(sample["cls"] - 70) < 9).batch(16)
    with pytest.raises(fl.SampleError) as caught:
        list(fl.Loader(data))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert len(labels(fl.Loader(data, on_error="skip"))) == TOTAL - 1


def test_concat_joins_the_shards_of_streams(stream, tmp_path):
    more = numbered(write_shards(tmp_path, [4, 4], ".tgz", first=TOTAL))
    assert labels(fl.Loader(fl.concat(stream, more).batch(64))) == list(range(TOTAL + 8))
    with pytest.raises(ValueError, match="tables and some streams"):
        fl.concat(stream, numbers(3))


def test_a_mix_of_streams_and_a_table(stream, tmp_path):
    small = numbered(write_shards(tmp_path, [4, 3], ".tgz", first=1000)).shuffle()
    table = fl.arrays(cls=np.arange(2000, 2100)).select(range(0, 100, 2))
    data = fl.mix([stream.shuffle(40), small, table], [5, 3, 2]).batch(20)
    with pytest.raises(ValueError, match="never ends"):
        fl.Loader(data)
    loader, resumed = (fl.Loader(data, steps_per_epoch=25, threads=n) for n in (2, 0))
    batches = list(loader)
    for batch in batches:
        assert (batch["__source__"] == batch["cls"] // 1000).all()
        assert np.abs(np.bincount(batch["__source__"]) - [10, 6, 4]).max() <= 1
    counts = Counter(labels(batches))
    assert {counts[n] for n in range(TOTAL)} == {0, 1}
    assert {counts[n] for n in range(1000, 1007)} <= {21, 22}
    assert {counts[n] for n in range(2000, 2100, 2)} <= {1, 2, 3}
    resumed.load_state_dict(through_json(loader.state_dict(steps=13)))
    assert contents(resumed) + contents(resumed) == contents(batches[13:]) + contents(loader)


class Squares:
    def __init__(self, count, gate=None):
        self.count, self.gate = count, gate

    def __iter__(self):
        for number in range(self.count):
            if number == 400 and self.gate:
                self.gate()
            yield {"cls": number, "square": number**2}


def test_a_python_iterable_is_a_stream():
    data = fl.from_python(Squares(700)).shuffle(100).batch(64)
    loader, resumed = fl.Loader(data), fl.Loader(data, threads=0)
    batches = list(loader)
    assert sorted(labels(batches)) == list(range(700))
    assert all((batch["square"] == batch["cls"] ** 2).all() for batch in batches)
    resumed.load_state_dict(loader.state_dict(steps=7))
    assert contents(resumed) == contents(batches[7:])
    with pytest.raises(TypeError, match="starts afresh"):
        fl.from_python(iter(Squares(3)))
    with pytest.raises(ValueError, match=r"Squares, item 400: ZeroDivisionError.*streams.py, line"):
        list(fl.Loader(fl.from_python(Squares(700, lambda: 1 // 0)), on_error="skip"))


def test_an_iterable_stays_on_one_thread_from_cycle_to_cycle(stream):
    class Rows:
        connection = None

        def __iter__(self):
            # SQLite refuses a connection on any thread but the one that made it.
            self.connection = self.connection or sqlite3.connect(":memory:")
            for number in range(40):
                (row,) = self.connection.execute("select ?, zeroblob(100000)", [number])
                yield {"cls": row[0], "data": row[1]}

    loader = fl.Loader(fl.from_python(Rows()).batch(10), steps_per_epoch=12, threads=2)
    others = fl.Loader(stream.shuffle(50).batch(4), threads=2)  # they share the pool's threads
    assert labels(batch for batch, _ in zip(loader, others, strict=False)) == [*range(40)] * 3


class Items:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return map(self.make, range(300))


@pytest.mark.frameworks
def test_the_order_of_an_iterable_does_not_depend_on_where_its_tensors_lie():
    torch = pytest.importorskip("torch")
    whole = torch.arange(1200, dtype=torch.bfloat16).reshape(300, 4)

    def run(row, threads):
        data = fl.from_python(Items(lambda n: {"cls": n, "x": row(n), "rest": [row(n)[::2]]}))
        batched = data.shuffle(window_bytes=100_000).batch(300)
        return fl.Loader(batched, threads=threads, output="torch").peek()

    views, copies = run(lambda n: whole[n], 0), run(lambda n: whole[n].clone(), 2)
    assert views["cls"].tolist() == copies["cls"].tolist() != list(range(300))
    assert torch.equal(views["x"], whole[views["cls"]])
    assert torch.equal(torch.stack([rest[0] for rest in views["rest"]]), views["x"][:, ::2])


def test_the_records_of_batches_in_the_making_keep_to_the_memory_limit():
    made = []

    def item(number):
        made.append(number)
        return {"cls": number, "unused": bytes(100_000)}

    data = fl.from_python(Items(item)).keep("cls").batch(2)
    with fl.Loader(data, prefetch=64, memory_limit=2_000_000) as loader:
        for _ in islice(loader, 40):
            time.sleep(0.003)
    # The reader and the two blocks hold about a dozen each.
    assert len(made) < 40 * 2 + 64


def test_an_interrupt_is_not_put_off_for_a_batch_that_is_whole():
    def item(number):
        if number == 256:
            raise KeyboardInterrupt
        return number

    with pytest.raises(KeyboardInterrupt):
        fl.Loader(fl.from_python(Items(item)).batch(256), threads=0).peek()


def test_a_stream_that_stalls_times_out_and_can_go_on():
    gate = threading.Event()
    loader = fl.Loader(fl.from_python(Squares(700, gate.wait)).batch(100), timeout=1)
    batches, seen = iter(loader), []
    with pytest.raises(TimeoutError, match="Squares, stage read"):
        seen.extend(batches)
    gate.set()
    assert labels(seen) + labels(batches) == list(range(700))


def test_abandoned_streams_leave_no_thread_or_descriptor(stream):
    def held():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    before = held()
    for _ in range(20):
        with fl.Loader(stream.shuffle(10).batch(4)) as loader:
            next(iter(loader))
    assert all(now <= then for now, then in zip(held(), before, strict=True))
