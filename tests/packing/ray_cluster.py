"""Run by test_ray.py: packs on a cluster of this machine alone."""

import subprocess
import sys
from unittest import mock

import ray

from wdsload import WdsloadError, pack
from wdsload.cli.index import index
from wdsload.cli.pack import main

source, dest, temporary = sys.argv[1:]

# Ray's API server starts even with no dashboard and no usage statistics, and then asks the
# clouds' metadata addresses where it runs. Tasks do not need it.
with mock.patch("ray._private.node.Node.start_api_server"):
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 * 2**20,
        _node_ip_address="127.0.0.1",
        _temp_dir=temporary,
    )
try:
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    main([source, dest, "--ray", "--shard-samples=5", "--quality=70"], standalone_mode=False)
    index([dest, "--ray", "--output", f"{dest}-index"], standalone_mode=False)
    with open(f"{source}/cat/empty.jpg", "wb"):
        pass
    try:
        pack(source, f"{dest}-bad", ray=True, shard_samples=5)
    except WdsloadError as error:
        print(error)
finally:
    # On Windows, Ray ends its processes with Ctrl-Break, which fails where there is no console.
    with mock.patch("ray._private.services.ConsolePopen.terminate", subprocess.Popen.terminate):
        ray.shutdown()
