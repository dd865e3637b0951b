"""The tuned rates and schedules in Flower, from the file that `hpo train --best --save` wrote.

In the ServerApp:  Tuned("model.json", fraction_train=0.1).start(grid, arrays, num_rounds=R)
In the ClientApp:  torch.optim.SGD(model.parameters(), lr=message.content["config"]["lr"], ...)

The result holds for the budget, cohort size, local steps and batch size that were tuned for.
Flower's server step also moves BatchNorm's running statistics, which fl-hpo only averages.
"""

import json
import math
from pathlib import Path

from flwr.serverapp.strategy import FedAvgM


class Tuned(FedAvgM):
    def __init__(self, notes, **options):
        self.tuned = json.loads(Path(notes).read_text())["settings"]
        if self.tuned["server.name"] not in ("fedavg", "fedavgm"):
            raise ValueError("this strategy is for FedAvg and FedAvgM")
        super().__init__(server_momentum=self.tuned.get("server.momentum", 0.0), **options)
        self.server_opt = True  # Flower would skip the server step at a rate of exactly 1

    def rate(self, side, server_round):
        tuned = self.tuned
        horizon = tuned["rounds"] if tuned["horizon"] == "rounds" else tuned["horizon"]
        t = (server_round - 1) / horizon  # Flower counts rounds from 1
        factors = {
            "con": 1,
            "lin": max(0, 1 - t),
            "exp": math.exp(-tuned.get(f"{side}_schedule.gamma", 0) * t),
        }
        return float(tuned[f"{side}_lr"] * factors[tuned[f"{side}_schedule.name"]])

    def configure_train(self, server_round, arrays, config, grid):
        self.server_learning_rate = self.rate("server", server_round)
        config["lr"] = self.rate("client", server_round)
        return super().configure_train(server_round, arrays, config, grid)
