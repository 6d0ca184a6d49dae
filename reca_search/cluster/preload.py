"""Ray imports this in each new worker, which so gets ready while the driver checks the study.

Only for a CPU: a process that has looked at the GPUs can no longer be given a card of its own.
"""

import gc
import importlib
import os

# torch imports its compiler with the first optimizer, whether or not anything is compiled.
_MODULES = ("reca_search.cluster.worker", "reca_search.training.trainer", "torch._dynamo")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # until a job says how many it has
# Searching these libraries for garbage, as they load and ever after, takes seconds.
gc.disable()
try:
    for module in _MODULES:
        importlib.import_module(module)
finally:
    gc.freeze()
    gc.enable()
