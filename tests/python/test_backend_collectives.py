"""What the backend's collectives compute: against one process's arithmetic, and against Gloo."""

import contextlib
import itertools
import math
import mmap
import random

import pytest
import ranks
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64]
EIGHT_BIT_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, *EIGHT_BIT_FLOATS]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*INTEGERS, *FLOATS, *COMPLEX, torch.bool]
SHAPES = [(), (0,), (1,), (7,), (3, 0, 2), (5, 3), (2, 3, 4, 5), (3, 11003)]
LAYOUTS = ["plain", "offset", "strided", "transposed", "channels_last"]
GUARD = 3  # fills the memory between a tensor's elements


def reductions_of(dtype):
    if dtype.is_complex:
        return ["SUM", "AVG", "PREMUL_SUM"]
    extra = ["AVG", "PREMUL_SUM"] if dtype.is_floating_point else ["BAND", "BOR", "BXOR"]
    return ["SUM", "PRODUCT", "MIN", "MAX", *extra, *(["AVG"] if dtype in INTEGERS else [])]


def widest(dtype):
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64


def reduce_alone(name, inputs):
    """The values are so small that only an average is ever rounded."""
    wide = [tensor.to(widest(tensor.dtype)) for tensor in inputs]
    combine = {
        "PRODUCT": torch.mul,
        "MIN": torch.minimum,
        "MAX": torch.maximum,
        "BAND": torch.bitwise_and,
        "BOR": torch.bitwise_or,
        "BXOR": torch.bitwise_xor,
    }.get(name, torch.add)
    result = wide[0]
    for tensor in wide[1:]:
        result = combine(result, tensor)
    if name == "AVG" and result.is_complex():
        result = torch.complex(result.real / len(inputs), result.imag / len(inputs))
    elif name == "AVG":
        result = torch.div(result, len(inputs), rounding_mode=None if result.is_floating_point() else "trunc")
    return (result * 0.5 if name == "PREMUL_SUM" else result).to(inputs[0].dtype)


def same(a, b):
    return a.dtype == b.dtype and torch.equal(a.to(widest(a.dtype)), b.to(widest(b.dtype)))


class Trial:
    """One random call. `shared` draws alike on all ranks; layouts and waiting differ between them."""

    def __init__(self, rank, size, seed, dtype, reduction, device):
        self.rank, self.size, self.seed, self.dtype, self.reduction = rank, size, seed, dtype, reduction
        self.device = device
        self.shared, self.own = random.Random(seed), random.Random(f"{seed}/{rank}")
        self.shape = self.shared.choice(SHAPES)
        self.root = self.shared.randrange(size)
        self.op = dist._make_nccl_premul_sum(0.5) if reduction == "PREMUL_SUM" else getattr(ReduceOp, reduction)
        self.expected = []

    def values(self, owner, piece=0, shape=None):
        shape = self.shape if shape is None else shape
        draws = torch.Generator().manual_seed(hash((self.seed, owner, piece)) % 2**31)
        lowest = -2 if self.dtype.is_signed else 0
        parts = torch.randint(lowest, 3, (2, *shape), generator=draws).double()
        return (torch.complex(*parts) if self.dtype.is_complex else parts[0]).to(self.dtype)

    def laid_out(self, values, afterwards=None):
        """Notes what the tensor and the memory around it must hold in the end."""
        layout, shape = self.own.choice(LAYOUTS), values.shape
        memory = torch.full((2 * values.numel() + 1,), GUARD).to(self.dtype)
        strides = torch.empty(shape).stride()
        if layout == "strided":
            strides = [2 * stride for stride in strides]
        elif layout == "transposed":
            strides = torch.empty(shape[::-1]).stride()[::-1]
        elif layout == "channels_last" and len(shape) == 4:
            strides = torch.empty(shape, memory_format=torch.channels_last).stride()
        place = (shape, strides, int(layout == "offset"))
        image = memory.clone()
        image.as_strided(*place).copy_(values if afterwards is None else afterwards)
        memory = memory.to(self.device)
        self.expected.append((memory, image, layout))
        return memory.as_strided(*place).copy_(values.to(self.device))

    def output(self, afterwards):
        return self.laid_out(torch.full(afterwards.shape, GUARD).to(self.dtype), afterwards)

    def reduced(self, piece=0, shape=None):
        return reduce_alone(self.reduction, [self.values(owner, piece, shape) for owner in range(self.size)])

    def uneven(self):
        return [(self.shared.choice([0, 1, 4, 9001]), 2) for _ in range(self.size)]

    def run(self, kind):
        function, *arguments = kind(self)
        if self.own.random() < 0.5:
            function(*arguments)
        elif self.own.random() < 0.5:
            function(*arguments, async_op=True).wait()
        else:
            function(*arguments, async_op=True).get_future().wait()
        for memory, image, layout in self.expected:
            what = f"{kind.__name__} {self.reduction} {self.dtype} {self.shape} {layout}, seed {self.seed}"
            assert same(memory.cpu(), image), what


def all_reduce(t):
    return dist.all_reduce, t.laid_out(t.values(t.rank), t.reduced()), t.op


def reduce(t):
    return dist.reduce, t.laid_out(t.values(t.rank), t.reduced() if t.rank == t.root else None), t.root, t.op


def reduce_scatter(t):
    shapes = t.uneven() if t.shared.random() < 0.5 else [t.shape] * t.size
    inputs = [t.laid_out(t.values(t.rank, piece, shape)) for piece, shape in enumerate(shapes)]
    return dist.reduce_scatter, t.output(t.reduced(t.rank, shapes[t.rank])), inputs, t.op


def reduce_scatter_tensor(t):
    whole = (t.size, *t.shape)
    output = t.output(t.reduced(shape=whole)[t.rank])
    return dist.reduce_scatter_tensor, output, t.laid_out(t.values(t.rank, shape=whole)), t.op


def broadcast(t):
    return dist.broadcast, t.laid_out(t.values(t.rank), t.values(t.root)), t.root


def all_gather(t):
    shapes = t.uneven() if t.shared.random() < 0.5 else [t.shape] * t.size
    shares = [t.values(owner, shape=shape) for owner, shape in enumerate(shapes)]
    return dist.all_gather, [t.output(share) for share in shares], t.laid_out(shares[t.rank])


def all_gather_into_tensor(t):
    whole = t.values(0, shape=(t.size, *t.shape))
    return dist.all_gather_into_tensor, t.output(whole), t.laid_out(whole[t.rank])


def gather(t):
    outputs = [t.output(t.values(owner)) for owner in range(t.size)] if t.rank == t.root else None
    return dist.gather, t.laid_out(t.values(t.rank)), outputs, t.root


def scatter(t):
    inputs = [t.laid_out(t.values(owner)) for owner in range(t.size)] if t.rank == t.root else None
    return dist.scatter, t.output(t.values(t.rank)), inputs, t.root


def all_to_all(t):
    shapes = [t.uneven() for _ in range(t.size)]
    inputs = [t.laid_out(t.values(t.rank, peer, shapes[t.rank][peer])) for peer in range(t.size)]
    return dist.all_to_all, [t.output(t.values(peer, t.rank, shapes[peer][t.rank])) for peer in range(t.size)], inputs


def all_to_all_single(t):
    equal = t.shared.random() < 0.3
    rows = [[3 if equal else shape[0] for shape in t.uneven()] for _ in range(t.size)]
    sent = [t.values(owner, shape=(sum(rows[owner]), 2)) for owner in range(t.size)]
    got = [sent[peer].split(rows[peer])[t.rank] for peer in range(t.size)]
    output = t.output(torch.cat([piece.to(widest(t.dtype)) for piece in got]).to(t.dtype))
    splits = [] if equal and t.own.random() < 0.5 else [[len(piece) for piece in got], rows[t.rank]]
    return dist.all_to_all_single, output, t.laid_out(sent[t.rank]), *splits


REDUCING = [all_reduce, reduce, reduce_scatter, reduce_scatter_tensor]
MOVING = [broadcast, all_gather, all_gather_into_tensor, gather, scatter, all_to_all, all_to_all_single]


def random_calls(rank, size, device="cpu"):
    seeds = itertools.count(1000 * size)
    for dtype in DTYPES * (10 if ranks.FULL else 1):
        for reduction in reductions_of(dtype):
            trial = Trial(rank, size, next(seeds), dtype, reduction, device)
            trial.run(trial.shared.choice(REDUCING))
        for kind in MOVING:
            Trial(rank, size, next(seeds), dtype, "SUM", device).run(kind)


@pytest.mark.parametrize(
    ("size", "backend", "transport"),
    [(1, "sennit", "auto"), (2, "sennit_in_order", "tcp"), (3, "sennit", "auto")]
    + ([(5, "sennit", "tcp")] if ranks.FULL else []),
)
def test_every_type_reduction_and_layout(size, backend, transport):
    ranks.run(random_calls, size, backend=backend, env={"SENNIT_TRANSPORT": transport})


def calls_that_gloo_has(rank, size):
    def drawn(*shape):
        return torch.randint(1, 100, shape).float()

    def several(*shape):
        return [drawn(*shape) for _ in range(size)]

    def sparse(entries):
        return torch.sparse_coo_tensor(torch.randint(0, 4, (2, entries)), drawn(entries, 2), (4, 4, 2))

    torch.manual_seed(rank)
    world, at_root = dist.group.WORLD, rank == 1
    works = {
        "all_reduce": lambda: dist.all_reduce(drawn(5), async_op=True),
        "bits": lambda: dist.all_reduce(drawn(5).long(), ReduceOp.BXOR, async_op=True),
        "sparse": lambda: dist.all_reduce(sparse(5 * rank), async_op=True),
        "coalesced": lambda: world.allreduce_coalesced([drawn(2), drawn(3, 2)]),
        "broadcast": lambda: dist.broadcast(drawn(5), 1, async_op=True),
        "all_gather": lambda: dist.all_gather(several(2), drawn(2), async_op=True),
        "all_gather_coalesced": lambda: world.allgather_coalesced(
            [[drawn(2), drawn(3)] for _ in range(size)], [drawn(2), drawn(3)]
        ),
        "gather": lambda: dist.gather(drawn(2), several(2) if at_root else None, 1, async_op=True),
        "scatter": lambda: dist.scatter(drawn(2), several(2) if at_root else None, 1, async_op=True),
        "all_to_all": lambda: dist.all_to_all_single(drawn(size, 2), drawn(size, 2), async_op=True),
    }
    seen = {name: start().get_future().wait() for name, start in works.items()}
    seen["sparse"] = [(tensor.is_coalesced(), tensor.indices(), tensor.values()) for tensor in seen["sparse"]]

    objects, scattered, gathered = [None] * size, [None], [None] * size if at_root else None
    dist.all_gather_object(objects, {"rank": "x" * 1000 * rank})
    dist.gather_object(range(rank), gathered, 1)
    dist.scatter_object_list(scattered, [str(peer) for peer in range(size)] if at_root else None, 1)
    told = [rank, (rank,)]
    dist.broadcast_object_list(told, 1)
    passed = [rank]
    dist.send_object_list(passed, 0) if at_root else dist.recv_object_list(passed, 1) if rank == 0 else None

    import torch.distributed._functional_collectives as functional

    seen["functional"] = [
        tensor + 0
        for tensor in (
            functional.all_reduce(drawn(4), "max", world),
            functional.broadcast(drawn(4), 1, world),
            functional.all_gather_tensor(drawn(2, 2), 1, world),
            functional.reduce_scatter_tensor(drawn(size, 2), "sum", 0, world),
            functional.all_to_all_single(drawn(size, 2), None, None, world),
            *functional.all_reduce_coalesced([drawn(2), drawn(3)], "sum", world),
            *functional.all_gather_into_tensor_coalesced([drawn(2), drawn(3)], world),
            *functional.reduce_scatter_tensor_coalesced([drawn(size), drawn(size, 2)], "sum", [0, 0], world),
        )
    ]
    seen["managed"] = [drawn(2), drawn(4)]
    with dist._coalescing_manager():
        for tensor in seen["managed"]:
            dist.all_reduce(tensor)
    return seen, [objects, gathered, scattered, told, passed]


def test_results_and_futures_equal_gloos():
    gloos = ranks.run(calls_that_gloo_has, 3, backend="gloo")
    for ours, theirs in zip(ranks.run(calls_that_gloo_has, 3, backend="sennit"), gloos, strict=True):
        torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=0)
        assert ours[1] == theirs[1]


def shared_memory(rank, size):
    def start(count):
        return torch.arange(count) + 100.0 * rank

    total = sum(torch.arange(12) + 100.0 * peer for peer in range(size))
    for shift in range(7):  # one is the engine's own in-place form
        whole = start(12)
        dist.reduce_scatter_tensor(whole[shift : shift + 6], whole)
        assert torch.equal(whole[shift : shift + 6], total[6 * rank : 6 * rank + 6]), shift
        for as_list in (False, True):
            whole = start(12)
            share = whole[shift : shift + 6]
            dist.all_gather(list(whole.chunk(2)), share) if as_list else dist.all_gather_into_tensor(whole, share)
            assert whole.tolist() == [shift + i + 100 * peer for peer in range(2) for i in range(6)], shift
        whole = start(12)
        dist.all_to_all_single(whole[shift : shift + 6], whole[:6])
        assert whole[shift : shift + 6].tolist() == [3 * rank + i + 100 * p for p in range(2) for i in range(3)], shift

    whole = start(12)
    dist.group.WORLD.allreduce_coalesced([whole, whole, whole[3:5]]).wait()
    assert torch.equal(whole, total), whole

    columns = start(12).view(4, 3)
    for work in [dist.all_reduce(column, async_op=True) for column in columns.unbind(1)]:
        work.wait()
    assert torch.equal(columns.flatten(), total), columns


def test_inputs_and_outputs_may_share_memory():
    ranks.run(shared_memory, 2, backend="sennit")


def unusual_tensors(rank, size):
    gathered = torch.empty(2, 3)
    dist.all_gather_into_tensor(gathered, torch.tensor(rank + 1.0).expand(3))
    assert gathered.tolist() == [[1] * 3, [2] * 3], gathered

    expanded = torch.tensor([1.0, 2.0]).expand(3, 2)
    dist.all_reduce(expanded)
    assert expanded.tolist() == [[2, 4]] * 3, expanded
    with pytest.raises(ValueError, match="expanded") if rank == 0 else contextlib.nullcontext():
        dist.all_reduce(torch.ones(1).expand(3) if rank == 0 else torch.arange(3.0))

    for view in (torch.conj, torch._neg_view):
        value = torch.tensor([1 + 2j]) * (rank + 1)
        tensor = view(view(value).clone()) if rank == 0 else value
        dist.group.WORLD.allreduce([tensor]).wait()
        assert tensor.tolist() == [3 + 6j], (view, tensor)
    negated = torch._neg_view(torch.full((2,), rank + 1.0))
    dist.all_reduce(negated)
    assert negated.tolist() == [-3, -3], negated
    parts = [torch.zeros(2, dtype=torch.cfloat).conj().imag for _ in range(size)]
    dist.all_gather(parts, negated)
    assert [part.tolist() for part in parts] == [[-3, -3]] * 2, parts
    dist.all_gather_into_tensor(gathered := torch.empty(4), negated, dist.new_group(backend="gloo"))
    assert gathered.tolist() == [-3] * 4, "other backends must still get such inputs resolved"

    leaf = torch.ones(3, 2).t().requires_grad_()
    version = leaf._version
    dist.all_reduce(leaf)
    assert leaf.sum() == 12 and leaf.grad_fn is None and leaf._version == version, leaf
    with torch.inference_mode():
        inferred = torch.ones(3, 2).t()
        work = dist.all_reduce(inferred, async_op=True)
    work.wait()
    assert inferred.sum() == 12, inferred

    original = torch.ones(3)
    lazy = original._lazy_clone()
    dist.all_reduce(lazy)
    assert (original.sum(), lazy.sum()) == (3, 6), (original, lazy)

    scaled = torch.ones(3)
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(torch.tensor([rank + 2.0])))
    assert scaled.tolist() == [5] * 3, scaled

    sparse = torch.sparse_coo_tensor([[rank, 2]], [2.0, 4.0], (3,), dtype=torch.bfloat16)
    dist.all_reduce(sparse, ReduceOp.AVG)
    assert sparse.to_dense().tolist() == [1, 1, 4], sparse

    special = torch.tensor([math.inf, math.nan if rank else 1.0, -0.0])
    dist.all_reduce(special)
    assert str(special.tolist()) == "[inf, nan, -0.0]", special


def test_unusual_tensors():
    ranks.run(unusual_tensors, 2, backend="sennit")


def read_only_inputs(rank, size):
    for count in (3, 300_007):
        pages = mmap.mmap(-1, 4 * count * size, prot=mmap.PROT_READ)
        zeros, ones = torch.frombuffer(pages, dtype=torch.float32), torch.ones(count * size)
        dist.broadcast(zeros if rank == 1 else ones, 1)
        dist.reduce(ones if rank == 1 else zeros, 1)
        dist.reduce_scatter_tensor(ones[:count], zeros)
        assert ones.sum() == (count * (size - 1) if rank == 1 else 0), ones


def test_inputs_are_never_written():
    ranks.run(read_only_inputs, 4, backend="sennit")


def bad_arguments(rank, size):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    two, three, four = torch.ones(2), torch.ones(3), torch.ones(4)
    freed = torch.ones(2)
    freed.untyped_storage().resize_(0)
    refusals = {
        "no ReduceOp.BAND for tensors of type Float": lambda: dist.all_reduce(two, ReduceOp.BAND),
        "no ReduceOp.AVG for tensors of type Bool": lambda: dist.all_reduce(two.bool(), ReduceOp.AVG),
        "no ReduceOp.PREMUL_SUM": lambda: dist.all_reduce(two.int(), dist._make_nccl_premul_sum(2.0)),
        "no ReduceOp.MAX for tensors of type Complex": lambda: backend.allreduce([two.cfloat()], ReduceOp.MAX),
        "serves CPU and CUDA tensors, and this one is on meta": lambda: backend.allreduce([two.to("meta")]),
        "one tensor, not 2": lambda: backend.allreduce([two, three]),
        "freed": lambda: dist.all_reduce(freed),
        "dense tensors only": lambda: backend.broadcast([two.to_sparse()]),
        "only ReduceOp.SUM": lambda: dist.all_reduce(two.to_sparse(), ReduceOp.MAX),
        "source 2 is not a rank": lambda: backend.broadcast(two, 2),
        "destination -1 is not a rank": lambda: backend.send([two], -1, 0),
        "tag must be 0 or more": lambda: dist.irecv(two, 1 - rank, tag=-1),
        "a tensor for each of the 2 ranks, but has 1": lambda: dist.all_gather([two], two),
        "its entry in the list has 3": lambda: dist.all_gather([three, three], two),
        "2 times the 2 elements of the smaller, but has 3": lambda: dist.reduce_scatter_tensor(two, three),
        "one type": lambda: dist.all_gather_into_tensor(four.int(), two),
        "of one size": lambda: dist.gather([two, three][rank], [two, three], rank),
        "3 rows cannot be divided": lambda: dist.all_to_all_single(three.clone(), three),
        r"split sizes \[5, -1\]": lambda: dist.all_to_all_single(four.clone(), four, [2, 2], [5, -1]),
        "sends itself 2 elements but expects": lambda: dist.all_to_all_single(four.clone(), four, [1, 3], [2, 2]),
        "is empty": lambda: backend.allreduce_coalesced([]),
    }
    for words, call in refusals.items():
        with pytest.raises(ValueError, match=words):
            call()
    dist.all_reduce(two)
    return two.tolist(), dist.group.WORLD._get_sequence_number_for_group()


def test_bad_arguments_are_refused_and_the_group_works_on():
    assert ranks.run(bad_arguments, 2, backend="sennit") == [([2, 2], 1)] * 2
