"""How long the costliest legal inputs hold the event loop: ``python -m benchmarks.inputs``.

Each case runs on the virtual network, and gives the longest single step of any Trio task. That is
in thread CPU time here. The tests run the same cases, and count calls instead.
"""
