"""The manual claims for each stack only what a test shows."""

from . import table


def test_the_manuals_table_is_that_of_the_tests():
    assert table.PAGE.read_text() == table.page(), "run python -m tests.stacks.table"
