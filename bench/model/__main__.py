"""Checks the scaling model and its plans against real runs. A missed target is reported, and is not an error."""

from bench import command
from bench.model import plot
from bench.model.cases import CASES

if __name__ == "__main__":
    options = command.parse(command.common_flags("python3 -m bench.model", __doc__, CASES))
    caption = "Predicted step time against measured"
    command.main(command.Suite(CASES, "bench/model", "model-benchmarks.md", "model.png", caption, plot.draw), options)
