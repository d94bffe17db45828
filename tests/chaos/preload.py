"""All that a process of the crew needs before it reads its arguments."""

import tests.chaos.launcher  # noqa: F401
from allocator.warm_up import warm_up

warm_up()
