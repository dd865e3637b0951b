"""Malan et al.'s language model: 4,494,000 parameters on Penn Treebank."""

import math

import torch
from torch import Tensor, nn

WIDTH = 200


class Transformer(nn.Module):
    positions: Tensor
    causal: Tensor

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, dropout: float) -> None:
        super().__init__()
        length = input_shape[0]
        self.embedding = nn.Embedding(num_classes, WIDTH)
        self.dropout = nn.Dropout(dropout)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.output = nn.Linear(WIDTH, num_classes)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.uniform_(self.output.weight, -0.1, 0.1)
        nn.init.zeros_(self.output.bias)
        angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("causal", causal, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.dropout(self.embedding(tokens) * math.sqrt(WIDTH) + self.positions)
        return self.output(self.encoder(x, self.causal, is_causal=True))
