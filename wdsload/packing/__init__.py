"""Turning data into shards.

A source lists cheap records. The listing shuffles them, the layout cuts them into shard tasks, and
the tasks read, convert and write. A task's bytes depend on nothing but the task, so it may run in
a thread, a process or on a cluster.
"""

from wdsload.packing.api import pack
from wdsload.packing.shard_writer import ShardWriter
from wdsload.packing.summary import Summary

__all__ = ["ShardWriter", "Summary", "pack"]
