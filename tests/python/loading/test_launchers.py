"""The ranks, and a rank's share of its node, under each launcher's variables."""

import pytest
from pipelines import ids, numbers

import feedline as fl

DATA = numbers(8).batch(2)
SRUN = {"SLURM_NTASKS": "4", "SLURM_PROCID": "1", "SLURM_STEP_TASKS_PER_NODE": "4"}
LAUNCHERS = {
    "SLURM": SRUN,
    "srun": SRUN | {"SLURM_STEP_NUM_TASKS": "4"},
    "Open MPI": {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"},
    "MPI": {"PMI_SIZE": "4", "MPI_LOCALNRANKS": "4"},
    "Lightning": {"WORLD_SIZE": "4", "LOCAL_RANK": "1", "NODE_RANK": "0"},
}


def set_all(monkeypatch, variables):
    for name, value in ({"CUDA_VISIBLE_DEVICES": ""} | variables).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_several_tasks_must_be_told_how_to_share(monkeypatch, name):
    whole = fl.Loader(DATA).stats()["memory_limit"]
    set_all(monkeypatch, LAUNCHERS[name])
    loader = fl.Loader(DATA)  # a process group may yet be made
    assert loader.stats()["memory_limit"] == whole // 4
    with pytest.raises(ValueError, match=f"every task would read the same.*{name}.*world_size=1"):
        next(iter(loader))
    assert ids(fl.Loader(DATA, world_size=1)) == list(range(8))
    assert ids(fl.Loader(DATA, rank=1, world_size=4)) == [2, 3]


def test_a_batch_script_and_a_step_of_one_task_read_everything(monkeypatch):
    whole = fl.Loader(DATA).stats()["memory_limit"]
    script = {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "4", "SLURM_PROCID": "0"}
    for variables in script, {"SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_TASKS_PER_NODE": "1"}:
        set_all(monkeypatch, variables)
        loader = fl.Loader(DATA)
        assert (ids(loader), loader.stats()["memory_limit"]) == (list(range(8)), whole)


def test_lightnings_nodes_have_a_rank_for_each_gpu(monkeypatch):
    whole = fl.Loader(DATA).stats()["memory_limit"]
    set_all(monkeypatch, LAUNCHERS["Lightning"] | {"CUDA_VISIBLE_DEVICES": "0,1"})
    assert fl.Loader(DATA).stats()["memory_limit"] == whole // 2


@pytest.mark.frameworks
def test_jax_on_several_processes_is_asked(monkeypatch):
    from jax._src import distributed

    assert ids(fl.Loader(DATA)) == list(range(8))
    monkeypatch.setattr(distributed.global_state, "num_processes", 2)
    with pytest.raises(ValueError, match=r"rank=jax.process_index\(\)"):
        fl.Loader(DATA).peek()


def test_the_ranks_are_those_of_the_first_batch(monkeypatch):
    data = numbers(16).shuffle().batch(2)
    saved = fl.Loader(data, seed=3)
    saved.set_epoch(2)
    order = ids(saved)
    loaders = [fl.Loader(data), fl.Loader(data, seed=3)]
    loaders[0].load_state_dict(saved.state_dict(steps=2))
    loaders[1].set_epoch(2)
    assert [len(loaders[0]), ids([next(iter(loaders[1]))])] == [8, order[:2]]
    set_all(monkeypatch, {"RANK": "1", "WORLD_SIZE": "2"})
    share = [row for place, row in enumerate(order) if place % 4 >= 2]
    assert [len(loaders[0]), *map(ids, loaders)] == [4, share[2:], share]
