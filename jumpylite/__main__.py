"""`python -m jumpylite`."""

import sys

from jumpylite.cli import main

sys.exit(main())
