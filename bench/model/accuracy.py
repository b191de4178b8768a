"""`sennit predict` against runs that it has not seen."""

from bench.case import Case

CASES: list[Case] = []
