"""The environment of `pip install ./light`.

It holds a copy of the source, so the tests use it only when `make test` has just brought it up to
date and names it.
"""

import os
from pathlib import Path

LIGHT = Path(named) if (named := os.environ.get("FAIRHOSE_TEST_LIGHT")) else None
