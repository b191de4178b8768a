"""The parts of `make gpu-test`. They need nothing but Python's own library."""
