"""Readers and metrics for the public benchmarks."""
