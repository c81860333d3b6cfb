"""Python runs this first in each process that the tests start, as they put it on PYTHONPATH."""

import gc

# Collections would take a third of the time of importing PyTorch, and find nothing.
gc.set_threshold(50_000)
