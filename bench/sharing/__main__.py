"""Measures jobs that share links, beside SENNIT_ARBITER=off. A missed target is reported, and is not an error."""

from bench import command
from bench.sharing import alone, lengths, plot, simulated, small, turns, weight

CASES = {case.name: case for module in (turns, small, lengths, weight, alone, simulated) for case in module.CASES}

if __name__ == "__main__":
    options = command.parse(command.common_flags("python3 -m bench.sharing", __doc__, CASES))
    caption = "Step times and completion times, with and without the arbiter"
    suite = command.Suite(CASES, "bench-sharing", "sharing-benchmarks.md", "sharing.png", caption, plot.draw)
    command.main(suite, options)
