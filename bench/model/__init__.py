"""Measures the scaling model and the plans that come from it. docs/model-benchmarks.md gives the method."""
