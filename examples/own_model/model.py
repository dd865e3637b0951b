"""An ordinary module. It knows nothing of lanes or of fl-hpo."""

import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self, input_shape, num_classes, width=8, dropout=0.1):
        super().__init__()
        channels, height, columns = input_shape
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(width * (height // 2) * (columns // 2), num_classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.conv(x))), 2)
        return self.head(self.drop(x.flatten(1)))
