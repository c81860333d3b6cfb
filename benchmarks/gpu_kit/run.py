"""Checks and times Feedline on this machine's GPU. With none, it runs on the CPU at a small size.

    python run.py [STAGE...]

It needs only Linux, Python and PyTorch. It installs nothing, and uses no network. Each stage has a
limit on its time, with what those before it left, and the limits add up to under 8 minutes. What
it prints is its whole result.
"""

import argparse
import contextlib
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent
# Wheels that are used only if this Python lacks their module.
STAND_INS = {"numpy": "numpy", "pillow": "PIL"}
SECONDS = {"checks": 200, "decoder": 60, "training": 200}
SECONDS_TO_REPORT = 5
DESCRIBE = """
import feedline, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
print(f"Feedline {feedline.__version__}, PyTorch {torch.__version__}, {gpu}")
"""


def unpack_wheels(into):
    for wheel in sorted((KIT / "wheels").glob("*.whl")):
        module = STAND_INS.get(wheel.name.split("-")[0].lower())
        if not module or not importlib.util.find_spec(module):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(into)


def arguments_of(stage, is_small):
    if stage == "checks":
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-c", "pytest.ini"]
        names = ["decoding", *["device"] * bool(importlib.util.find_spec("torchvision")), "cuda"]
        return ["-m", "pytest", *options, *(f"tests/test_{name}.py" for name in names)]
    if stage == "decoder":
        small = ["--images", "32", "--batch-size", "16", "--seconds", "0", "--device", "cpu"]
        return ["benchmarks/device_decoder.py", "photos", "--rounds", "2", *small * is_small]
    small = ["--images", "8", "--batch-size", "2", "--steps", "1", "--workers", "1"]
    full = ["--rounds", "2", "--steps", "32", "--seconds", "1.5"]
    size = [*small, "--rounds", "1", "--seconds", "0.1"] if is_small else full
    return ["benchmarks/gpu.py", "photos", "--offload", "normalize", "decode", *size]


def run(arguments, seconds, variables):
    """The outcome in a word or two. Workers that the stage started end with it."""
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, cwd=KIT, env=variables, start_new_session=True) as process:
        try:
            return "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            # Only so does pytest print the failures that it has met, and where it was stuck.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_REPORT)
            return "OUT OF TIME"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(SECONDS)}; by default, all")
    args = parser.parse_args()
    if not set(args.stages) <= set(SECONDS):
        parser.error(f"the stages are {', '.join(SECONDS)}")
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="feedline-kit-") as scratch:
        unpack_wheels(Path(scratch, "packages"))
        paths = [f"{scratch}/packages", str(KIT / "support"), os.environ.get("PYTHONPATH")]
        variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "FEEDLINE_CACHE_DIR": f"{scratch}/cache",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_DEBUG_TEMPROOT": scratch,
        }
        deadline = time.monotonic()
        found = subprocess.check_output([sys.executable, "-c", DESCRIBE], env=variables, text=True)
        print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, {found}")
        if is_small := "no GPU" in found:
            variables["OMP_NUM_THREADS"] = "1"
        for stage in args.stages or SECONDS:
            print(f"\n## {stage}\n", flush=True)
            started, deadline = time.monotonic(), deadline + SECONDS[stage]
            outcomes[stage] = run(arguments_of(stage, is_small), deadline - started, variables)
            print(f"\n{stage}: {outcomes[stage]}, {time.monotonic() - started:.0f} s", flush=True)
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
