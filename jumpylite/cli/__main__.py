"""`python -m jumpylite.cli`."""

import sys

from jumpylite.cli import main

sys.exit(main())
