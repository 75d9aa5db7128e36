"""`python -m tensmith` is the `tensmith` command."""

import sys

from tensmith.cli import main

sys.exit(main())
