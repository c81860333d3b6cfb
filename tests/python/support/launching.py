"""Real torchrun jobs on loopback, whose ranks leave their findings in files."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[2] / "examples"
QUIET_AND_LOCAL = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


class Job:
    """Runs `script FOLDER ARGUMENTS` to its end.

    Imports are most of the cost, so torchrun makes the `shared` ones, and forks its ranks.
    """

    def __init__(self, script, ranks, folder, *arguments, environment=None, shared="torch._dynamo"):
        self.folder, self.ranks = Path(folder), ranks
        torchrun = f"import {shared}, torch.distributed.run as run; run.main()"
        command = [sys.executable, "-c", torchrun, f"--nproc-per-node={ranks}"]
        command += ["--start-method=fork", "--run-path"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += [HERE / script, folder, *arguments]
        log = self.folder / f"{ranks}.log"
        with open(log, "w") as output:
            launcher = subprocess.Popen(
                command,
                cwd=HERE,
                stdout=output,
                stderr=output,
                env=os.environ | QUIET_AND_LOCAL | (environment or {}),
            )
        try:
            self.status = launcher.wait(timeout=600)
        except BaseException:
            launcher.send_signal(signal.SIGTERM)  # which it passes on to the ranks
            launcher.wait()
            raise
        self.output = log.read_text()

    def __getitem__(self, name):
        """What each rank recorded under that name."""
        paths = [self.folder / f"{name}.{rank}-of-{self.ranks}" for rank in range(self.ranks)]
        assert all(path.exists() for path in paths), self.output[-6000:]
        return [json.loads(path.read_text()) for path in paths]


def record(name, value):
    """For a rank of a Job."""
    rank, ranks = os.environ["RANK"], os.environ["WORLD_SIZE"]
    Path(sys.argv[1], f"{name}.{rank}-of-{ranks}").write_text(json.dumps(value))
