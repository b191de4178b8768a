"""Measures sennit beside its peers. A missed target is reported; only a wrong result or a failed run is an error."""

from bench import command, plot
from bench.cases import CASES

if __name__ == "__main__":
    options = command.parse(command.common_flags("python3 -m bench", __doc__, CASES))
    caption = "All-reduce time and speed-up against size"
    command.main(command.Suite(CASES, "bench", "benchmarks.md", "bench.png", caption, plot.draw), options)
