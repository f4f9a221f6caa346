"""Protocols as state machines: bytes and the time go in; bytes and a deadline come out."""
