"""Measures sennit's pipeline beside PyTorch's with an even cut. A missed target is reported, and is not an error."""

from bench import command
from bench.pipeline import plot
from bench.pipeline.cases import CASES

if __name__ == "__main__":
    options = command.parse(command.common_flags("python3 -m bench.pipeline", __doc__, CASES))
    suite = command.Suite(CASES, "bench/pipeline", "pipeline-benchmarks.md", "pipeline.png", "Step times", plot.draw)
    command.main(suite, options)
