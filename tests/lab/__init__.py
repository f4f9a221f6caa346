"""Real peers and real networks for tests and benchmarks; see docs/contributing.md."""
