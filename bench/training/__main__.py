"""Measures training under sennit beside DDP over Gloo. A missed target is reported, and is not an error."""

from bench import command
from bench.case import Cases
from bench.training import alone, contest, steps, timeline
from bench.training.contenders import CONTENDERS


def main() -> None:
    def cases(effort: steps.Effort) -> Cases:
        return {case.name: case for case in (*steps.cases(effort), *alone.CASES, timeline.CASE)}

    parser = command.common_flags("python3 -m bench.training", __doc__, cases(steps.Effort()))
    add = parser.add_argument
    add(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        metavar="NAME",
        help=f"of {', '.join(CONTENDERS)}; ddp always runs",
    )
    add("--steps", type=int, default=steps.Effort.steps, metavar="N", help="timed in each turn (%(default)s)")
    options = command.parse(parser)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    chosen = cases(steps.Effort(options.steps, options.contenders))
    caption = "DDP's timeline beside sennit's"
    command.main(
        command.Suite(chosen, contest.FOLDER, "training-benchmarks.md", "timeline.png", caption, timeline.draw), options
    )


if __name__ == "__main__":
    main()
