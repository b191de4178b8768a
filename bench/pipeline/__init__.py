"""`make bench-pipeline`: sennit.pipeline beside PyTorch's schedules. docs/pipeline-benchmarks.md has the method."""
