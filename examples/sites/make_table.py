"""Write patients.csv: the Wisconsin breast cancer data, dealt to five made-up hospitals.

The data is by Wolberg, Street and Mangasarian, and ships inside scikit-learn.
"""

from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

data = load_breast_cancer(as_frame=True)
table = data.data.iloc[:, :10].copy()
table["hospital"] = pd.qcut(table["mean texture"], 5, labels=list("ABCDE"))
table["size"] = pd.cut(
    table.pop("mean area"), [0, 500, 900, 9999], labels=["small", "mid", "large"]
)
table["diagnosis"] = data.target_names[data.target]
table.to_csv(Path(__file__).with_name("patients.csv"), index=False)
