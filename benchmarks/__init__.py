"""Benchmarks beside other implementations; see docs/performance.md."""
