"""Models that the engine was not tuned for."""

from torch import nn


class Lstm(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.embedding = nn.Embedding(num_classes, 64)
        self.lstm = nn.LSTM(64, 128, 2, batch_first=True)
        self.output = nn.Linear(128, num_classes)

    def forward(self, tokens):
        return self.output(self.lstm(self.embedding(tokens))[0])


def resnet18(num_classes):
    from torchvision.models import resnet18

    return resnet18(num_classes=num_classes)


def depthwise(num_classes):
    def block(inputs, outputs, stride):
        return nn.Sequential(
            nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False),
            nn.BatchNorm2d(inputs), nn.ReLU6(),
            nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU6(),
        )  # fmt: skip

    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1), block(16, 32, 1), block(32, 64, 2), block(64, 64, 1),
        block(64, 128, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, num_classes),
    )  # fmt: skip
