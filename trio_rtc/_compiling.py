"""What the source needs to know of the compiled build, which needs no further dependency."""

from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr as mypyc_attr
else:

    def mypyc_attr(**options):
        """Only the compiler reads these options."""
        return lambda cls: cls


def is_compiled(module: str = f"{__package__}._proto.serial") -> bool:
    """Whether a module is an extension. The default is one in every compiled build."""
    spec = find_spec(module)
    return spec is not None and isinstance(spec.loader, ExtensionFileLoader)
