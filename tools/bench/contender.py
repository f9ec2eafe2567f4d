"""A contender in a process of its own, which idles between its rounds.

    with Contender("tools.bench.epochs:Reader", ...) as contender:   # the child calls the factory
        seconds = contender(limit=600)["seconds"]                    # and then what that returned

Arguments and results travel as JSON.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tools.bench.harness import ROOT
from tools.bench.usage import cpu_seconds, family

_NO_CALLS_HOME = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
_GLANCE = 0.1
_MOST_GLANCES = 50
_IDLE = 0.15  # of one core
_PATIENCE = 30


class Contender:
    def __init__(
        self,
        factory: str,
        *,
        python: Path | None = None,
        one_core: bool = False,
        environment: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> None:
        self._command = [str(python or sys.executable), "-m", "tools.bench.contender"]
        self._start = {"factory": factory, "one_core": one_core, "arguments": arguments}
        self._environment = os.environ | _NO_CALLS_HOME | dict(environment or {})
        self._is_ready = False

    def __enter__(self) -> "Contender":
        self._process = subprocess.Popen(
            [*self._command, json.dumps(self._start, default=str)],
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self._process.pid
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            for process in family(self.pid):
                process.kill()
            self._process.wait()
        assert self._process.stdout
        self._process.stdout.close()

    def dismiss(self) -> None:
        """The end of its input ends it."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def __call__(self, **order: Any) -> Any:
        self.await_start()
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return self._reply()

    def await_start(self) -> None:
        if not self._is_ready:
            self._is_ready = self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"A contender failed, as printed above: {self._start}")
        for _ in range(_MOST_GLANCES):  # its prefetching must not run into another's round
            before = cpu_seconds(self.pid)
            time.sleep(_GLANCE)
            if cpu_seconds(self.pid) - before < _IDLE * _GLANCE:
                return json.loads(line)
        raise RuntimeError(f"A contender keeps working between its rounds: {self._start}")


@contextmanager
def started(contenders: Mapping[str, Contender]) -> Iterator[Mapping[str, Contender]]:
    """Starts them together, and waits until all are idle."""
    with ExitStack() as stack:
        for contender in contenders.values():
            stack.enter_context(contender)
        for contender in contenders.values():
            contender.await_start()
        yield contenders
        for contender in contenders.values():
            contender.dismiss()


def _serve(factory: str, one_core: bool, arguments: dict[str, Any]) -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    with suppress(AttributeError):  # so that one signal reaches its workers too
        os.setpgrp()
    if one_core:
        with suppress(AttributeError):  # only Linux can pin
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    work = resolve_name(factory)(**arguments)
    print("true", file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps(work(**json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    _serve(**json.loads(sys.argv[1]))
