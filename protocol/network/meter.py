"""The meter, which holds training to its budget on a network that fails.

No party can foresee every retry, nor stop an agent that it has given up. So the network itself is metered,
like a prepaid line: it does not take a frame that would pass the budget, or one of an attempt that the fusion
rank has closed. Such a frame is never on the air and reaches nobody. The transport has it by then, so the
ledger shows it as the simulation's own traffic.
"""

import math
from collections import defaultdict

from colonnade.protocol.network.notes import FIRST_LANE, Send

WITHHELD = "withheld: "  # before the name of such a frame's kind


class Meter:
    def __init__(self) -> None:
        self.budget, self.open_lane = math.inf, FIRST_LANE  # those of earlier attempts are closed
        self.spent = self.retried = 0  # by all parties
        self.ran_out = False
        self.withheld = defaultdict[int, list[tuple[int, int]]](list)  # by sender; see `Ruling`

    def admits(self, sender: int, deed: Send) -> bool:
        if deed.charged is None:
            return True
        closed, cost = FIRST_LANE < deed.lane < self.open_lane, deed.size + sum(deed.resent)
        self.ran_out |= not closed and self.spent + cost > self.budget
        if closed or self.ran_out:
            self.withheld[sender].append((deed.charged, 1 + len(deed.resent)))
            return False
        self.spent, self.retried = self.spent + cost, self.retried + sum(deed.resent)
        return True
