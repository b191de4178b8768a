"""Real CUDA tensors without a GPU, for ranks that are launched with `gpu=True`.

PyTorch's streams, events, futures and caching allocator run as they are, on tests/fake_cudart and tests/fake_cuda. So
work in a stream runs as late as it can, and device memory faults when the host touches it. Only PyTorch's kernels are
replaced. A copy within the device is queued like any work; other operators wait for the current stream, and then
compute on the CPU.
"""

import contextlib
import ctypes
import functools
import warnings

import pytest
import torch
from torch.utils._pytree import tree_map

from sennit import _library

WITHOUT_KERNELS = {"empty", "empty_strided", "resize_", "set_", "record_stream", "is_set_to", "_efficientzerotensor"}

_process = ctypes.CDLL(None)
_address = torch._C.TensorBase.data_ptr
_address_to_read = getattr(torch._C.TensorBase, "const_data_ptr", _address)  # which leaves copy-on-write alone


def runtime():
    """The library to preload."""
    if not (torch.version.cuda or "").startswith("13."):
        pytest.skip("the stand-in GPU needs a PyTorch that is built for CUDA 13")
    library = _library.path().parents[1] / "tests/fake-cuda/libfake-cudart.so"
    assert library.exists(), "run make fake-cudart"
    return library


def count(name):
    """A field of the driver's Counts, a call of its, or "pending"."""
    _process.fake_cuda_count.restype = ctypes.c_uint64
    return _process.fake_cuda_count(name.encode())


@contextlib.contextmanager
def busy(stream):
    """Keeps a kernel running in the stream."""
    handle = ctypes.c_void_p(stream.cuda_stream)
    stream.query()  # gives the thread its context
    _process.fake_cuda_hold(handle)
    try:
        yield
    finally:
        _process.fake_cuda_release(handle)


def _reach(tensor, writes):
    """Where the host reaches a tensor's memory, and its length."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.itemsize
    address = ctypes.c_void_p(_address(tensor) if writes else _address_to_read(tensor))
    return _process.fake_cuda_reach(address, ctypes.c_size_t(length)), length


def _on_host(tensor, writes=False):
    if tensor.is_sparse:
        parts = _on_host(tensor._indices()), _on_host(tensor._values())
        return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False)
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    address, length = _reach(tensor, writes)
    view = torch.frombuffer((ctypes.c_char * length).from_address(address), dtype=tensor.dtype)
    view = view.as_strided(tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _on_device(tensor, device):
    if tensor.is_sparse:
        parts = _on_device(tensor._indices(), device), _on_device(tensor._values(), device)
        return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False, is_coalesced=tensor.is_coalesced())
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    _on_host(made, writes=True).copy_(tensor)
    return made


def _compute(operator, *arguments, **named):
    originals = {}
    devices = []

    def to_host(writes, value):
        if isinstance(value, torch.device) and value.type == "cuda":
            devices.append(value)
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            return value
        devices.append(value.device)
        view = _on_host(value, writes)
        originals[id(view)] = value, view
        return view

    def converted(parameter, value):
        return tree_map(functools.partial(to_host, parameter.is_write), value)

    def to_device(value):
        if id(value) in originals:
            return originals[id(value)][0]
        if not isinstance(value, torch.Tensor) or any(value is given for given in arguments):
            return value
        return _on_device(value, devices[0])

    parameters = operator._schema.arguments
    with torch._C.DisableTorchFunction():
        on_host = [converted(*pair) for pair in zip(parameters, arguments, strict=False)]
        named = {each.name: converted(each, named[each.name]) for each in parameters if each.name in named}
        torch.cuda.current_stream(devices[0]).synchronize()
        result = operator(*on_host, **named)
        for original, view in originals.values():
            if original.shape != view.shape:  # an empty `out`
                _on_host(original.resize_(view.shape), writes=True).copy_(view)
        return tree_map(to_device, result)


def _copy(target, source, non_blocking=False):
    with torch._C.DisableTorchFunction():
        kinds = {(t.device, t.dtype, t.shape, t.is_conj(), t.is_neg()) for t in (target, source)}
        if len(kinds) > 1 or target.numel() == 0:
            return _compute(torch.ops.aten.copy_.default, target, source)
        stream = ctypes.c_void_p(torch.cuda.current_stream(target.device).cuda_stream)
        with torch.cuda.device(target.device):
            if target.is_contiguous() and source.is_contiguous():  # which the driver checks for races
                places = map(ctypes.c_void_p, (_address(target), _address_to_read(source)))
                failed = _process.cudaMemcpyAsync(*places, ctypes.c_size_t(target.nbytes), 0, stream)
            else:
                places = map(ctypes.c_void_p, (_reach(target, True)[0], _reach(source, False)[0]))
                axes = zip(target.shape, target.stride(), source.stride(), strict=True)
                flat = [n for size, to, at in axes for n in (size, to * target.itemsize, at * target.itemsize)]
                sizes = map(ctypes.c_size_t, (target.dim(), target.itemsize))
                failed = _process.fake_cudart_copy(stream, *places, (ctypes.c_int64 * len(flat))(*flat), *sizes)
        assert not failed, f"CUDA error {failed}"
        return target


@functools.cache
def replace_kernels():
    """Does not start CUDA, so the process may still fork."""
    _process.fake_cuda_reach.restype = ctypes.c_void_p
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # of overriding
        for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            space, _, name = qualified.partition("::")
            packet, _, overload = name.partition(".")
            if space != "aten" or packet in WITHOUT_KERNELS:
                continue
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not operator.is_view:
                library.impl(name, functools.partial(_compute, operator), "CUDA")
        library.impl("copy_", _copy, "CUDA")
        library.impl("_coalesce", functools.partial(_compute, torch.ops.aten._coalesce.default), "SparseCUDA")
    torch.cuda._sleep = lambda cycles: None  # all work is late already
    return library
