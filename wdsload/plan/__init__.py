"""Which samples each lane reads, and in which order they leave. Integers only: no I/O, no torch.

Saved states depend on every number computed here. A change to any of them needs a new
PLAN_VERSION, and the old algorithm must stay for the states that name it.
"""

PLAN_VERSION = 2  # 1 gave batches of varying size, and packed rows, one order of lengths
