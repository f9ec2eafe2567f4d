"""Runs the CSV example with what Windows lacks taken away. Spawned workers import this too."""

import mmap
import multiprocessing
import os
import signal
import sys

# The standard library and torch choose their calls by platform, so they load first.
import filelock
import torch.utils.data  # noqa: F401

POSIX_ONLY = {
    os: "pread preadv pwrite readv writev fork forkpty register_at_fork sched_getaffinity "
    "sched_setaffinity posix_fadvise posix_fallocate fdatasync sendfile killpg "
    "setsid getpgid mkfifo lockf O_DIRECTORY O_CLOEXEC",
    signal: "SIGHUP SIGPIPE SIGALRM alarm",
    mmap: "PROT_READ MAP_SHARED MADV_RANDOM MADV_SEQUENTIAL",
}
filelock.FileLock = filelock.SoftFileLock  # Windows has locks of its own

for module, names in POSIX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
for name in ("fcntl", "resource", "pwd", "grp"):
    sys.modules[name] = None
assert not any(name.startswith("wdsload") for name in sys.modules)
sys.stdout.write("POSIX calls taken away\n")
sys.stdout.flush()

if __name__ == "__main__":
    from examples import scans_from_csv

    multiprocessing.set_start_method("spawn")
    scans_from_csv.main(10, (4, 8, 8))
