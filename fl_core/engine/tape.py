"""A CPU's stand-in for a CUDA graph: the kernels of one step, recorded once and called again.

A small model's step spends most of its time in `vmap`, autograd and module calls. Recording
below all of them leaves a short list of kernel calls. Views are not replayed: an argument is
noted as a window on the result that owns its memory, or as itself if no recorded kernel made it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class _Window(NamedTuple):
    slot: int
    geometry: tuple[Any, ...] | None  # None for the result as it came


class _Call(NamedTuple):
    kernel: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    slots: list[int | None]  # where each of its results goes


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _items(value: Any) -> list[Any]:
    several = isinstance(value, list | tuple) and not isinstance(value, _Window)
    return list(value) if several else [value]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.last_use: dict[int, int] = {}
        self._made: dict[int, tuple[int, Tensor]] = {}  # held, so that no address is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # asking to be skipped would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags) and (
            func is not torch.ops.aten.index.Tensor or any(map(_is_mask, args[1]))
        ):
            raise RuntimeError(f"{func} makes the step depend on the values in a batch")
        noted = [self._noted(arg) for arg in args], {k: self._noted(v) for k, v in kwargs.items()}
        given = [t for arg in (*args, *kwargs.values()) for t in _items(arg)]
        old = {_memory(tensor) for tensor in given if isinstance(tensor, Tensor)}
        result = func(*args, **kwargs)
        slots = [self._slot(item, old) for item in _items(result)]
        writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if writes or any(slot is not None for slot in slots):
            self.calls.append(_Call(func.op, *noted, slots))
        return result

    def _slot(self, item: Any, old: set[int]) -> int | None:
        if not isinstance(item, Tensor) or not _memory(item) or _memory(item) in old:
            return None
        slot = len(self._made)
        self._made[_memory(item)], self.last_use[slot] = (slot, item.detach()), len(self.calls)
        return slot

    def _noted(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._noted(item) for item in arg]
        if not isinstance(arg, Tensor):
            return arg
        if _memory(arg) not in self._made:
            return arg.detach()
        slot, owner = self._made[_memory(arg)]
        if owner.dtype != arg.dtype:
            raise RuntimeError("the step reads a tensor's memory as another type")
        self.last_use[slot] = len(self.calls)
        return _Window(slot, None if _geometry(owner) == _geometry(arg) else _geometry(arg))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool


def recorded(step: Callable[[], None]) -> Callable[[], None]:
    """Run `step`, and return a function that does the same to the same tensors again."""
    with _Recorder() as recorder:
        step()
    spent: list[list[int]] = [[] for _ in range(len(recorder.calls) + 1)]
    for slot, position in recorder.last_use.items():
        spent[position].append(slot)

    live: list[Any] = [None] * (len(recorder.last_use))
    steps = [_compiled(call, done, live) for call, done in zip(recorder.calls, spent, strict=False)]

    def replay() -> None:
        with torch.inference_mode():
            for kernel_call in steps:
                kernel_call()

    return replay


def _compiled(call: _Call, spent: list[int], live: list[Any]) -> Callable[[], None]:
    """One call, with all that can be worked out beforehand worked out."""
    kernel, args, kwargs, slots = call

    def value(arg: Any) -> Any:
        if type(arg) is _Window:
            return live[arg.slot].as_strided(*arg.geometry) if arg.geometry else live[arg.slot]
        return list(map(value, arg)) if type(arg) is list else arg

    changing = [(i, arg) for i, arg in enumerate(args) if _Window in map(type, _items(arg))]
    kept = [(position, slot) for position, slot in enumerate(slots) if slot is not None]

    def run() -> None:
        given = args.copy()
        for i, arg in changing:
            given[i] = value(arg)
        result = kernel(*given, **{k: value(v) for k, v in kwargs.items()})
        for position, slot in kept:
            live[slot] = result if type(result) is Tensor else result[position]
        for slot in spent:
            live[slot] = None

    return run
