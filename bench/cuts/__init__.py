"""Cuts the rails of a running job. tests/failover checks that it survives, and the `failover` case times it."""
