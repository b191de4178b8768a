"""Two ranks of PyTorch, TensorFlow and JAX that share the GPU. The scripts in jobs/ know nothing of sennit."""

import contextlib
import json
import re
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from proof.machine import Python
from proof.nccl_log import LOGGING, RANKS, NcclLog
from proof.processes import Command, Process, Variables
from proof.runner import BUILT, Attempt, Step, StepFailedError, StepSkippedError
from proof.steps.collectives import SOCKET, plugins, waiting_on
from proof.testbed import Testbed

HERE = Path(__file__).resolve().parents[2]
# The step whose weights the later ones must match.
PLAIN = "pytorch-ddp"
# By name alone, which leaves it to `sennit run` to make NCCL find the library, keep it and use CollNet.
SENNIT = plugins("sennit") | {"NCCL_NET": "sennit"}
# Each would otherwise take most of the GPU's memory for its first rank.
SHARING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OMP_NUM_THREADS": "1"}
# --verify waits for every gradient, which would hide a missing wait, so the later steps go without it.
OVERLAP = ["--overlap-cuda", "--verify=6"]


class Extensions:
    """sennit's extensions for this machine's PyTorch, which compile while other steps run."""

    STEP = "pytorch-extensions"

    def __init__(self, bed: Testbed) -> None:
        self._bed = bed
        self._process: Process | None = None

    def start(self) -> None:
        python = self._bed.python_with("torch")
        assert python
        folder = self._bed.logs / self.STEP
        folder.mkdir()
        command = Command([self._bed.program("sennit"), "run", "--", python.path, "-m", "sennit._native"])
        self._process = Process(command, self._bed.environment, folder / "output.log")

    def wait(self, attempt: Attempt) -> None:
        assert self._process
        attempt.join(self._process)

    def stop(self) -> None:
        if self._process:
            self._process.stop()


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A program may listen on it by number, but the kernel hands it to nobody who asks for any port."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def as_torchrun(rank: int, ports: list[int]) -> Variables:
    place = {"RANK": str(rank), "WORLD_SIZE": str(RANKS), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    return place | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ports[0])}


def as_jax(rank: int, ports: list[int]) -> Variables:
    """Each process is a node to XLA too."""
    return as_torchrun(rank, ports) | {"JAX_PARTITION_INDEX": str(rank)}


def as_tensorflow(rank: int, ports: list[int]) -> Variables:
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})}


def run_ranks(
    bed: Testbed,
    attempt: Attempt,
    words: list[str | Path],
    variables: Variables,
    launcher: Callable[[int, list[int]], Variables] = as_torchrun,
) -> str:
    """A script prints `result: ...` for the report, and `skip: ...` if its framework cannot use the GPU."""
    words = [*words, "--device", "cpu"] if bed.rehearsal else words
    common = SHARING | LOGGING | variables
    with reserved_port() as first, reserved_port() as second:
        ranks = [{"NCCL_HOSTID": f"node{rank}"} | launcher(rank, [first, second]) for rank in range(RANKS)]
        output = attempt.run(*(Command(words, common | rank) for rank in ranks))
    if reason := re.search(r"^skip: (.*)", output, re.MULTILINE):
        raise StepSkippedError(reason[1])
    attempt.figures += re.findall(r"^(?:result|backend_job): (.*)", attempt.processes[0].output, re.MULTILINE)[-1:]
    if not attempt.figures:
        raise StepFailedError("it printed no result")
    return output


def under_sennit(bed: Testbed, python: Python, script: str, *flags: str) -> list[str | Path]:
    return [bed.program("sennit"), "run", *flags, "--", python.path, HERE / script]


def require_plugin(bed: Testbed, attempt: Attempt, *, collnet: bool = False) -> None:
    """Only PyTorch is sure to have an NCCL that logs its use of CollNet."""
    if not bed.rehearsal:
        log = NcclLog(attempt.place)
        log.require_net("sennit")
        if collnet:
            log.require_collnet()
        attempt.figures.append(log.summary())


def train_tensorflow(bed: Testbed, python: Python, attempt: Attempt) -> None:
    run_ranks(bed, attempt, under_sennit(bed, python, "jobs/train_tensorflow.py"), SENNIT, as_tensorflow)
    require_plugin(bed, attempt)


def train_jax(bed: Testbed, python: Python, attempt: Attempt) -> None:
    run_ranks(bed, attempt, under_sennit(bed, python, "jobs/train_jax.py"), SENNIT, as_jax)
    require_plugin(bed, attempt)


def weights_folder(bed: Testbed) -> Path:
    return bed.logs / PLAIN


def train_plain(bed: Testbed, python: Python, attempt: Attempt) -> None:
    words: list[str | Path] = [python.path, HERE / "jobs/train_pytorch.py", "--save", weights_folder(bed)]
    run_ranks(bed, attempt, words, SOCKET)
    if not bed.rehearsal:
        NcclLog(attempt.place).require_net("Socket")


def train_with_sennit(bed: Testbed, flags: list[str], backend: str, python: Python, attempt: Attempt) -> None:
    """A rehearsal has Gloo in NCCL's place, and keeps sennit's backend and layer from taking it over unasked."""
    if bed.rehearsal and backend == "nccl":
        flags, backend = [*(flags or ["--no-overlap"]), "--no-backend"], "gloo"
    words = [*under_sennit(bed, python, "jobs/train_pytorch.py", *flags), "--backend", backend]
    comparable = len(list(weights_folder(bed).glob("*.pt"))) == RANKS
    output = run_ranks(bed, attempt, [*words, "--compare", weights_folder(bed)] if comparable else words, SENNIT)
    if backend == "nccl":
        require_plugin(bed, attempt, collnet=True)
    if OVERLAP[0] in flags:
        verified = re.search(r"--verify passed: .* and [1-9]\d* deferred updates.*", output)
        if not verified:
            raise StepFailedError("the overlap layer deferred no update")
        attempt.figures.append(verified[0])
    if not comparable:
        raise StepSkippedError(f"it trained, but {PLAIN} left no weights to compare with")


def check_backend(bed: Testbed, wait: str, python: Python, attempt: Attempt) -> None:
    words = under_sennit(bed, python, "backend_job.py", "--no-plugin", "--no-overlap")
    try:
        run_ranks(bed, attempt, words, waiting_on(wait))
    except StepFailedError:
        if "backend_job: PyTorch sees no GPU" in attempt.output:
            raise StepSkippedError(f"PyTorch {python.packages['torch']} cannot use the GPU") from None
        raise


def steps(bed: Testbed, extensions: Extensions) -> list[Step]:
    def step(name: str, share: int, action: Callable[[Python, Attempt], None], *packages: str) -> Step:
        python = bed.python_with(*packages)
        if python is None:
            return Step(name, share, lambda _: None, f"{packages[0]} is not installed; --python names another Python")
        return Step(name, share, partial(action, python), bed.torch_obstacle(python) if "torch" in packages else "")

    def if_installed(name: str, share: int, action: Callable[[Python, Attempt], None], *aliases: str) -> Step:
        return replace(step(name, share, action, name, *aliases), optional=True)

    def pytorch(name: str, share: int, action: Callable[[Python, Attempt], None], *needs: str) -> Step:
        return replace(step(name, share, action, "torch"), needs=needs)

    compiled = Extensions.STEP
    return [
        if_installed("tensorflow", 25, partial(train_tensorflow, bed), "tf-nightly", "tensorflow-cpu"),
        if_installed("jax", 20, partial(train_jax, bed)),
        pytorch(PLAIN, 15, partial(train_plain, bed)),
        pytorch("pytorch-plugin", 15, partial(train_with_sennit, bed, [], "nccl"), PLAIN),
        replace(pytorch(compiled, 5, lambda _, attempt: extensions.wait(attempt)), success=BUILT),
        pytorch("pytorch-overlap", 20, partial(train_with_sennit, bed, OVERLAP, "nccl"), PLAIN, compiled),
        pytorch("pytorch-backend", 25, partial(check_backend, bed, "host"), compiled),
        pytorch("pytorch-backend-stream-wait", 20, partial(check_backend, bed, "stream"), compiled),
        pytorch("pytorch-backend-overlap", 20, partial(train_with_sennit, bed, OVERLAP, "sennit"), PLAIN, compiled),
    ]
