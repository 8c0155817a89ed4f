"""`python -m jaxposi`."""

import sys

from jaxposi.interfaces.cli import main

sys.exit(main())
