"""Sends one thread's draws from torch's global generator to a generator of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional, init
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


def _named(owner: Any, names: str) -> set[Any]:
    return {getattr(owner, name) for name in names.split()}


_TAKE_A_GENERATOR = (
    _named(torch, "rand randn randint randperm normal bernoulli binomial multinomial poisson")
    | _named(torch, "_standard_gamma _sample_dirichlet")
    | _named(torch.Tensor, "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_")
    | _named(torch.Tensor, "multinomial normal_ random_ uniform_")
    | _named(init, "uniform_ normal_ kaiming_uniform_")
)
# In older versions of torch these take none.
_FILL_AN_EMPTY_TENSOR = {
    torch.rand_like: "uniform_",
    torch.randn_like: "normal_",
    torch.randint_like: "random_",
}
_DRAW_FURTHER_DOWN = (
    _named(functional, "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
    | _named(functional, "gumbel_softmax rrelu")
    | _named(torch, "dropout dropout_ feature_dropout alpha_dropout rrelu")
)
_DRAWING = frozenset({*_TAKE_A_GENERATOR, *_FILL_AN_EMPTY_TENSOR, *_DRAW_FURTHER_DOWN})


def call_with_own_generator(
    seed: int, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    torch._C._push_on_torch_function_stack(_OwnGenerator(seed))  # `with` costs more than a call
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._pop_torch_function_stack()


class _OwnGenerator(TorchFunctionMode):
    """Within it, draws on the CPU are what they would be after `torch.manual_seed(seed)`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.generator: torch.Generator | None = None  # made at the first draw

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func not in _DRAWING:
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs = dict(kwargs or ())
        if not _draws_from_the_global(args, kwargs):
            return func(*args, **kwargs)
        if self.generator is None:
            self.generator = torch.Generator().manual_seed(self._seed)
        kwargs.pop("generator", None)
        if func in _TAKE_A_GENERATOR:
            return func(*args, **kwargs, generator=self.generator)
        if func in _FILL_AN_EMPTY_TENSOR:
            return _filled(_FILL_AN_EMPTY_TENSOR[func], self.generator, *args, **kwargs)
        # Entering the mode would also set flags that all threads share.
        mode = _InOperators(self.generator)  # torch 2.3 keeps no reference of its own
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            return func(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)


def _draws_from_the_global(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    device = kwargs.get("device")
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Generator):
            return False
        if device is None and isinstance(value, torch.Tensor):
            device = value.device
    return device is None or torch.device(device).type == "cpu"


def _filled(
    method: str, generator: torch.Generator, input: torch.Tensor, *limits: Any, **options: Any
) -> Any:
    limits = (*limits, *(options.pop(name) for name in ("low", "high") if name in options))
    needs_grad = options.pop("requires_grad", False)
    fill = getattr(torch.empty_like(input, **options), method)
    return fill(*map(int, limits), generator=generator).requires_grad_(needs_grad)


class _InOperators(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Far slower than a function mode, but it sees the operators that a function is made of."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or ())
        if any(argument.name == "generator" for argument in func._schema.arguments[len(args) :]):
            kwargs["generator"] = self._generator
        return func(*args, **kwargs)
