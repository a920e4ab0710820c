"""How many of the samples each kind of statistic is taken from."""

import math
from enum import Enum

from graphfix.ir.network import Network
from graphfix.ir.nodes import macs


class Need(Enum):
    """As many samples as the network can be run on with so many MACs, but at least and at most so many.

    The least gives way to two thirds of a small set, and grows to an eighth of a large one: a detector finds nothing
    in many images, and with six of them the modes of its activations change from seed to seed.
    """

    MEANS = 2.2e10, 4, 64
    """Each sample's many pixels already average out."""
    DISTRIBUTIONS = 5e10, 16, 64
    REGRESSIONS = 6e10, 64, 128
    EXTREMES = 2e11, 64, math.inf
    EVERY_SAMPLE = math.inf, 0, math.inf

    def count(self, network: Network, available: int) -> int:
        allowed, fewest, most = self.value
        fewest = max(min(fewest, math.ceil(available * 2 / 3)), available // 8)
        return int(min(max(allowed / max(sum(map(macs, network.live_nodes())), 1), fewest), most, available))
