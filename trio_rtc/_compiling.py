"""What the source needs to know of the compiled build, which needs no further dependency."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr as mypyc_attr
else:

    def mypyc_attr(**options):
        """Only the compiler reads these options."""
        return lambda cls: cls
