"""An ordinary DistributedDataParallel script, which every contender runs."""

import argparse
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.training.ranks import jobs, observe
from bench.training.ranks.turns import answer, turns


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("job", choices=jobs.JOBS)
    add("--backend", default="gloo")
    add("--bucket-mb", type=float)
    add("--overlap", action="store_true", help="call sennit.overlap")
    add("--report", action="store_true", help="answer with sennit.report too")
    add("--spans", action="store_true", help="answer with the times of DDP's passes and buckets too")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much of PyTorch, which belongs to the baseline
    baseline = observe.resident_bytes("VmRSS")
    if options.backend == "sennit_in_order":
        from sennit import _backend

        _backend.register_in_order()
    dist.init_process_group(options.backend)
    job = jobs.make(options.job, dist.get_rank())
    initial = observe.fingerprint(job.model)
    model = DistributedDataParallel(job.model, bucket_cap_mb=options.bucket_mb)
    if options.overlap:
        import sennit

        model = sennit.overlap(model)
    spans: list[tuple[str, float, float]] = []
    if options.spans:
        observe.time_buckets(model, spans)

    for steps in turns():
        starts = [time.monotonic()]
        for _ in range(steps):
            inputs, targets = job.batch()
            loss = job.loss(model(inputs), targets)
            forward_end = time.monotonic()
            loss.backward()  # type: ignore[no-untyped-call]
            backward_end = time.monotonic()
            job.update()
            starts.append(time.monotonic())
            spans += [
                ("forward", starts[-2], forward_end),
                ("backward", forward_end, backward_end),
                ("update", backward_end, starts[-1]),
            ]
        answer(
            starts=starts,
            spans=spans if options.spans else [],
            baseline=baseline,
            peak=observe.resident_bytes("VmHWM"),
            report=observe.overlap_report(model) if options.report else None,  # before reading the weights flushes
            initial=initial,
            weights=observe.fingerprint(job.model),
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
