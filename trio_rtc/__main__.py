"""``python -m trio_rtc`` is the ``trio-rtc`` command."""

import sys

from ._cli.main import main

sys.exit(main())
