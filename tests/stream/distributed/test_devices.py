"""Batches on their way to a device: on a real GPU where there is one, and on pretended devices."""

import contextlib
import threading

import pytest
import torch
import torch.distributed as dist
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.overrides import TorchFunctionMode

from tests.stream.distributed.samples import VAL
from wdsload import Dataset, Loader

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
WAYS = [{"threads": 0}, {"threads": 3}, {"num_workers": 2}]


def numbered(data):
    return Dataset(data / "val").map(number_of)


def number_of(sample):
    return sum(sample["__key__"].encode())


def packed(numbers):
    return pack_sequence([torch.arange(n % 5 + 1) for n in numbers], enforce_sorted=False)


class Graph:
    """Moves itself, and shows no tensor to anyone who looks."""

    def __init__(self, nodes):
        self.nodes = lambda: nodes

    def to(self, device):
        return Graph(self.nodes().to(device))


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_a_packed_sequence(data, device):
    batches = [Loader(numbered(data), 4, collate_fn=packed, device=d) for d in (device, None)]
    for moved, plain in zip(*batches, strict=True):
        assert isinstance(moved, PackedSequence)
        assert moved.data.device.type == moved.sorted_indices.device.type == device
        assert torch.equal(moved.batch_sizes, plain.batch_sizes)
        assert device == "meta" or torch.equal(moved.data.cpu(), plain.data)


def test_mps_gets_its_copies_from_the_caller_and_no_doubles(data):
    copied = []

    class Metal(TorchFunctionMode):  # it holds in this thread alone: elsewhere a copy would fail
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to and args[1:] == (torch.device("mps"),):
                copied.append(args[0].dtype)
                return args[0]
            return function(*args, **kwargs or {})

    with Metal():
        loader = Loader(numbered(data).map(lambda n: (n, n / 2)), VAL, device="mps", threads=2)
        ((whole, halves),) = loader
    assert copied == [torch.int64, torch.float32]
    assert torch.equal(whole / 2, halves)


class FourGpus:
    """torch.cuda's state for each thread, which notes every GPU that gets a context."""

    def __init__(self, monkeypatch):
        self.used, self._local = set(), threading.local()
        gpus = self

        class Stream:
            def __init__(self, device):
                self.index = device.index

            def synchronize(self):
                gpus.used.add(self.index)

        self.training = Stream(torch.device("cuda", 3))
        for name in ("current_device", "set_device", "device", "stream"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "Stream", Stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: self.training)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    def current_device(self):
        return getattr(self._local, "device", 0)

    def current_stream(self):
        return getattr(self._local, "stream", None)

    def set_device(self, device):
        self._local.device = getattr(device, "index", device)
        self.used.add(self._local.device)

    @contextlib.contextmanager
    def device(self, device):
        before = self.current_device()
        self.set_device(device)
        yield
        self._local.device = before  # torch goes back without making a context

    @contextlib.contextmanager
    def stream(self, stream):
        device, before = self.current_device(), self.current_stream()
        self._local.stream = stream
        yield
        self._local.stream = before
        self.set_device(device)  # here it does make one


@pytest.mark.parametrize(("threads", "device"), [(0, "cuda"), (2, "cuda"), (2, "cuda:3")])
def test_a_rank_touches_only_its_own_gpu(data, monkeypatch, threads, device):
    gpus = FourGpus(monkeypatch)
    if device == "cuda":
        torch.cuda.set_device(3)

    class Batch(set):
        def to(self, device):
            return set(self), device, gpus.current_device(), gpus.current_stream()

    dataset = Dataset(data / "val").map(lambda _: torch.cuda.current_device())
    batches = list(Loader(dataset, 4, collate_fn=Batch, device=device, threads=threads))
    assert batches == [({3}, torch.device("cuda", 3), 3, gpus.training)] * -(-VAL // 4)
    assert gpus.used == {3}


@needs_gpu
@pytest.mark.parametrize("kind", ["tensor", "own to", "sparse"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_step_reads_its_own_batch(data, kind, own_stream):
    """The GPU lags far behind, so a later copy would overwrite memory that was freed too early."""

    def collate(numbers):
        tensor = torch.full((1 << 16,), float(sum(numbers)))
        return {"tensor": tensor, "own to": Graph(tensor), "sparse": tensor.to_sparse()}[kind]

    means = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in Loader(numbered(data), 1, collate_fn=collate, device="cuda"):
            torch.cuda._sleep(20_000_000)
            values = batch.nodes() if kind == "own to" else batch
            means.append((values._values() if kind == "sparse" else values).max())
        assert torch.stack(means).tolist() == list(numbered(data))


@needs_gpu
@pytest.mark.parametrize("way", WAYS)
def test_nccl_on_one_rank(data, tmp_path, monkeypatch, way):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("nccl", store=store, rank=0, world_size=1)
    try:
        torch.cuda.set_device(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda())
        dataset = Dataset(data / "val", group=dist.group.WORLD).map(number_of)
        with Loader(dataset, 4, device="cuda", **way) as loader:
            for batch in loader:
                model(batch[:, None].float()).sum().backward()
                assert loader.padding.is_cuda
        assert model.module.weight.grad.item() == sum(numbered(data))
    finally:
        dist.destroy_process_group()
