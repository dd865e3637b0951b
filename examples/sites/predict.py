"""Use the saved model without fl-hpo: python predict.py model.pt patients.csv"""

import json
import sys
from pathlib import Path

import pandas as pd
import torch
from torch import nn

weights, table = Path(sys.argv[1]), pd.read_csv(sys.argv[2])
notes = json.loads(weights.with_suffix(".json").read_text())

columns = [
    table[f["column"]] == f["equals"] if "equals" in f else table[f["column"]]
    for f in notes["features"]
]
x = torch.tensor(pd.concat(columns, axis=1).to_numpy("float32"))
x = (x - torch.tensor(notes["mean"])) / torch.tensor(notes["std"])

hidden = notes["settings"]["model.hidden"]
model = nn.Sequential(
    nn.Flatten(), nn.Linear(x.shape[1], hidden), nn.ReLU(), nn.Linear(hidden, notes["num_classes"])
)
model.load_state_dict(torch.load(weights))
for number in model.eval()(x).argmax(1):
    print(notes["class_names"][number])
