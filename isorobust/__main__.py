"""`python -m isorobust`."""

import sys

from isorobust.cli import main

if __name__ == "__main__":
    sys.exit(main())
