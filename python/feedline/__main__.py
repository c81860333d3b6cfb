"""`python -m feedline`, which is the same as the `feedline` command."""

import sys

from feedline._tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
