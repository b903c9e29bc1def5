"""A simulated GPU: torch's PrivateUse1 backend, written in Python, over host memory.

Like CUDA it refuses `.numpy()`, operands on mixed devices and CPU generators; it has a random
generator of its own, and CUDA's autocast rules. It counts operators (about a kernel launch each),
copies between host and device, and waits. It can't show CUDA's own kernels (rounding, atomics,
types), a second device or NCCL. Its streams only copy: a copy on one arrives when it is waited for.
"""

import contextlib
import re
import sys
import threading
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils import backend_registration

aten = torch.ops.aten
counts = Counter()
"""`ops`, `syncs`, and the copies and their bytes: `h2d`, `h2d_bytes`, `d2h`, `d2h_bytes`."""
watchers = []
"""Each is called with a key of `counts`, the amount and the operator's name."""
fetched = set()
"""The kernels that transformers would have downloaded."""

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_HOST = torch.device("cpu")
_GENERATOR = torch.Generator()
_LIBRARIES = []
# The result, or its shape, depends on the data, so the host waits for it.
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "repeat_interleave"}
_WAITS |= {"_unique2", "unique_dim", "unique_consecutive", "bincount"}
_INDEXING = {"index", "index_put_", "_index_put_impl_"}  # these take indices from the CPU too
_PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default}
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")


def _count(key, amount=1, name=""):
    counts[key] += amount
    for watcher in watchers:
        watcher(key, amount, name)


def _point(tensor, storage, like):
    place = like.storage_offset(), like.shape, like.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, storage, *place)
    return tensor


def _on_device(host, tensor=None):
    """A device tensor over the memory of a CPU tensor."""
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), torch.device("sim", 0), memory.nbytes()
    )
    storage.host = memory
    if tensor is None:
        tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    return _point(tensor, storage, host)


def _on_host(tensor):
    """The reverse."""
    host = torch.empty(0, dtype=tensor.dtype, device=_HOST)
    return _point(host, tensor.untyped_storage().host, tensor)


class Stream:
    """One beside the stream that computes."""

    def __init__(self, device=None):
        self.ready_at = None
        """How many operators had run when it last waited for that stream."""
        self.copies = []
        self.protected = []

    def wait_stream(self, other):
        assert other is _COMPUTING
        self.ready_at = counts["ops"]

    def record_event(self):
        event = Event(self.copies, self.protected)
        self.copies = []
        self.protected = []
        return event


class Event:
    def __init__(self, copies, protected):
        self._copies = copies
        self._protected = protected

    def synchronize(self):
        _count("syncs", name="event")
        for source, target in self._copies:
            assert source.data_ptr() in self._protected, "its memory may have been reused"
            target.copy_(source)


_COMPUTING = Stream()
_thread = threading.local()


@contextlib.contextmanager
def _on_stream(stream):
    _thread.stream = stream
    try:
        yield
    finally:
        _thread.stream = _COMPUTING


def _current_stream():
    return getattr(_thread, "stream", _COMPUTING)


def _copy_later(source, target):
    stream = _current_stream()
    if stream is _COMPUTING:
        raise RuntimeError("a non_blocking copy to the host may be read before it is done")
    assert stream.ready_at == counts["ops"], "the copy may begin before its source is computed"
    stream.copies.append((_on_host(source), target))
    return target.fill_(torch.nan)


def _copy(source, target, non_blocking=False):
    if source.is_cpu or target.is_cpu:
        way = "h2d" if source.is_cpu else "d2h"
        _count(way, name="copy_")
        # CUDA converts a blocking copy's type on the host, so the device's type is what travels.
        size = (target if source.is_cpu else source).element_size()
        _count(f"{way}_bytes", target.numel() * size, "copy_")
        if not non_blocking:
            _count("syncs", name=f"copy_ {way}")
        elif way == "d2h":
            return _copy_later(source, target)
    else:
        _count("ops", name="copy_")
    written, read = (t if t.is_cpu else _on_host(t) for t in (target, source))
    written.copy_(read)
    return target


def _resize(tensor, size, memory_format=None):
    return _on_device(_on_host(tensor).resize_(size), tensor)


def _kernel(op):
    schema, name = op._schema, op._schema.name.removeprefix("aten::")
    names = [argument.name for argument in schema.arguments]
    written = {a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write}
    tensors = [i for i, argument in enumerate(schema.arguments) if str(argument.type) == "Tensor"]
    draws = torch.Tag.nondeterministic_seeded in op.tags
    # Only elementwise operators and a few others take a CPU tensor of no dimensions as a number.
    scalars = torch.Tag.pointwise in op.tags or name.startswith(
        ("_foreach_", "fill_", "masked_fill", "index_fill", "index_put", "_index_put", "where")
    )

    def run(*args, **kwargs):
        originals = {}

        def lower(value, key):
            if isinstance(value, torch.Tensor):
                if not value.is_cpu:
                    host = _on_host(value)
                    if key in written:
                        originals[id(host)] = host, value
                    if key == "indices" and name in _INDEXING and value.dtype == torch.bool:
                        _count("syncs", name=f"{name} by a mask")
                    return host
                if key == "indices" and name in _INDEXING and args[0].device != _HOST:
                    _count("h2d", name=name)
                    _count("h2d_bytes", value.nbytes, name)
                    _count("syncs", name=f"{name} by CPU indices")
                elif value.ndim or key in written or not (scalars or key == "other"):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, sim:0 and cpu! ({op}, argument {key})"
                    )
            elif isinstance(value, list | tuple):
                return [lower(each, key) for each in value]
            elif isinstance(value, torch.device):
                return _HOST
            elif isinstance(value, torch.Generator):
                raise RuntimeError("Expected a 'sim' device type for generator but found 'cpu'")
            return value

        def lift(value):
            if isinstance(value, torch.Tensor):
                return originals[id(value)][1] if id(value) in originals else _on_device(value)
            return type(value)(map(lift, value)) if isinstance(value, list | tuple) else value

        given = [lower(value, key) for value, key in zip(args, names, strict=False)]
        # A number that torch had wrapped in a tensor arrives as a number: let torch choose again.
        unwrapped = any(isinstance(given[i], int | float) for i in tensors if i < len(given))
        options = {key: lower(value, key) for key, value in kwargs.items()}
        if not name.startswith("empty") and name != "_local_scalar_dense":
            _count("ops", name=name)
        if name in _WAITS:
            _count("syncs", name=name)
        with _own_generator() if draws else contextlib.nullcontext():
            if op in _PRODUCTS and len({t.dtype for t in given}) == 1 and given[0].itemsize == 2:
                # As tensor cores do, and far faster than a CPU's half precision.
                result = op(*(t.float() for t in given), **options).to(given[0].dtype)
            else:
                result = (op.overloadpacket if unwrapped else op)(*given, **options)
        for host, tensor in originals.values():
            if host.shape != tensor.shape or host.data_ptr() != tensor.data_ptr():
                _on_device(host, tensor)  # an `out` that was resized
        return lift(result)

    return run


@contextlib.contextmanager
def _own_generator():
    state = torch.get_rng_state()
    torch.set_rng_state(_GENERATOR.get_state())
    try:
        yield
    finally:
        _GENERATOR.set_state(torch.get_rng_state())
        torch.set_rng_state(state)


def _autocast(op, policy):
    """As in ATen/autocast_mode.h."""
    off = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

    def eligible(value):
        floating = isinstance(value, torch.Tensor) and value.is_floating_point()
        return floating and not value.is_cpu and value.dtype != torch.float64

    def cast(value, dtype):
        if isinstance(value, list | tuple):
            return [cast(each, dtype) for each in value]
        return value.to(dtype) if eligible(value) else value

    def run(*args, **kwargs):
        dtype = torch.get_autocast_dtype("sim")
        with torch._C._ExcludeDispatchKeyGuard(off):
            if policy == "FP32_SET_OPT_DTYPE":
                typed = kwargs.get("dtype") or any(isinstance(a, torch.dtype) for a in args)
                if eligible(args[0]) and not typed:
                    kwargs["dtype"] = torch.float32
                return op(*args, **kwargs)
            wide = any(eligible(a) and a.dtype == torch.float32 for a in args)
            if policy == "FP32" or (policy == "PROMOTE" and wide):
                dtype = torch.float32
            return op(*cast(args, dtype), **{k: cast(v, dtype) for k, v in kwargs.items()})

    return run


class _Selected(contextlib.nullcontext):
    """`torch.cuda.device`."""


class _Module(backend_registration._DummyBackendModule):
    """`torch.sim`."""

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=0):
        return _GENERATOR.get_state()

    def set_rng_state(self, state, device=0):
        _GENERATOR.set_state(state)

    def manual_seed_all(self, seed):
        _GENERATOR.manual_seed(seed)


def install():
    """Make the device, and have the product take it for GPU 0. It can't be undone."""
    backend_registration._setup_privateuseone_for_python_backend("sim", _Module())
    torch.autograd.set_multithreading_enabled(False)
    library, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _LIBRARIES.extend([library, others])

    def operator(full):
        name, _, overload = full.partition(".")
        return getattr(getattr(aten, name), overload or "default")

    kernels = {"_copy_from": _copy, "resize_": _resize}
    for name in _VIEWS:
        kernels[name] = partial(operator(name).redispatch, _CPU)
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for full in torch._C._dispatch_get_all_op_names():
        name = full.removeprefix("aten::")
        if name == full or name in kernels or name.startswith(("set_", "is_pinned", "_pin_")):
            continue
        grouped = name.startswith("_foreach_") and "out" not in name.partition(".")[2]
        if grouped or (has(full, "CPU") and not has(full, "CompositeImplicitAutograd")):
            kernels[name] = _kernel(operator(name))
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")
    # As for CUDA, `module.to` keeps each Parameter, and so the ties between modules.
    for key in "PrivateUse1", "AutogradPrivateUse1":
        library.impl("_has_compatible_shallow_copy_type", lambda *_: True, key)

    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    for policy in "LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE":
        listing = re.search(rf"define AT_FORALL_{policy}\(_\)(.*?)\n\n", header, re.S)[1]
        for entry in re.findall(r"_\((\w+(?:, \w+)?)\)", listing):
            name = entry.replace(", ", ".")
            library.impl(name, _autocast(operator(name), policy), "AutocastPrivateUse1")

    clone = torch.UntypedStorage.clone  # `deepcopy` would ask for an allocator

    def clone_storage(storage):
        if storage.device.type != "sim":
            return clone(storage)
        copy = torch.empty(0, dtype=torch.uint8).set_(storage.host.clone())
        return _on_device(copy).untyped_storage()

    torch.UntypedStorage.clone = clone_storage
    for overload in "source_Storage", "source_Storage_storage_offset":
        op = getattr(aten.set_, overload)
        library.impl(op, partial(op.redispatch, _CPU), "PrivateUse1")

    import transformers.modeling_utils  # noqa: F401  (before torch.cuda claims a device)

    from probing.devices import transfers
    from probing.devices.placement import Placement

    torch.cuda.Stream = Stream
    torch.cuda.stream = _on_stream
    torch.cuda.current_stream = _current_stream
    torch.Tensor.record_stream = lambda self, stream: stream.protected.append(self.data_ptr())
    transfers._pinned_like = partial(torch.empty_like, device="cpu")
    torch.cuda.device = _Selected
    torch.cuda.device_count = lambda: 1
    torch.cuda.set_device = lambda _: None
    torch.cuda.default_generators = (_GENERATOR,)
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(total_memory=80 * 2**30)
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    Placement.device = property(lambda self: torch.device("sim", 0) if self.gpus else _HOST)
    torch.accelerator.empty_cache = lambda: None
    _watch_hub_kernels()


def _watch_hub_kernels():
    """On CUDA, transformers may replace layers by code from the Hub. Note it, and fetch nothing."""
    from transformers.integrations import hub_kernels

    if not hasattr(hub_kernels, "get_device_type"):
        return
    kind = hub_kernels.get_device_type
    hub_kernels.get_device_type = lambda *device: kind(*device).replace("sim", "cuda")

    def load(repository):
        fetched.add(str(repository))
        raise FileNotFoundError  # which means: keep torch's own layer

    hub_kernels.LayerRepository.load = load


def check_the_device():
    """A device that refused nothing would pass every scenario."""
    here, there = torch.ones(2), torch.ones(2, device="sim")
    mistakes = {
        "numpy": there.numpy,
        "mixed add": lambda: there + here,
        "mixed cat": lambda: torch.cat([here, there]),
        "adding into a CPU number": lambda: torch.zeros(()).add_(there.sum()),
        "device indices on a CPU tensor": lambda: here[there.long()],
        "CPU indices for index_select": lambda: there.index_select(0, here.long()),
        "a CPU generator": lambda: torch.rand(2, device="sim", generator=torch.Generator()),
    }
    for name, mistake in mistakes.items():
        with contextlib.suppress(RuntimeError, TypeError):
            mistake()
            sys.exit(f"the simulated device allows {name}")
