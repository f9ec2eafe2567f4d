"""Starts real jobs on the loopback interface, and leaves none of their processes behind."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen

import psutil

ROOT = Path(__file__).parents[3]
# Seconds, after which a job is taken to hang. On Windows each worker imports torch anew.
PATIENCE = 2400 if os.name == "nt" else 240


def torchrun(ranks, job, folder, *args, kill_when=None):
    launcher = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}", f"--log-dir={folder / 'torchrun'}"]
    return run(ranks, job, folder, *args, launcher=launcher, kill_when=kill_when)


def run(ranks, job, folder, *args, launcher=(), kill_when=None):
    """Runs jobs/`job`.py in `folder`; returns, for each name it reported, the value on each rank.

    As soon as `kill_when()` is true, all its processes get SIGKILL.
    """
    command = [
        sys.executable,
        *launcher,
        "-m",
        f"tests.stream.distributed.jobs.{job}",
        *map(str, args),
    ]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    log = folder / "output.txt"
    with log.open("wb") as output:
        process = Popen(command, cwd=folder, env=env, stdin=DEVNULL, stdout=output, stderr=STDOUT)
    ending = _watch(process, kill_when)
    expected = "killed" if kill_when else "exit status 0"
    assert ending == expected, f"{ending}:\n{output_of(folder)[-8000:]}"
    reports = [json.loads((folder / f"rank-{n}.json").read_bytes()) for n in range(ranks)]
    return {name: [report[name] for report in reports] for name in reports[0]}


def output_of(folder):
    return (folder / "output.txt").read_text("utf-8", "replace")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _watch(process, kill_when):
    # torchrun gives each rank a session of its own, so no process group holds them all.
    launcher, descendants = psutil.Process(process.pid), set()
    deadline = time.monotonic() + PATIENCE
    try:
        while process.poll() is None:
            descendants.update(launcher.children(recursive=True))
            if kill_when and kill_when():
                return "killed"
            if time.monotonic() > deadline:
                return "hung"
            time.sleep(0.1 if kill_when else 0.5)
        return f"exit status {process.returncode}"
    finally:
        with suppress(psutil.NoSuchProcess):
            descendants.update(launcher.children(recursive=True))
        process.kill()
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()
