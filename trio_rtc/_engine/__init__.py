"""Joins the protocols into a connection. No I/O."""
