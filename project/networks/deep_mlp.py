"""A stem and residual blocks of three linear layers each, then an output layer."""

from torch import Tensor, nn

from project.core.errors import at_least


def three_layers(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
    )


class DeepMLP(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 256, blocks: int = 2) -> None:
        super().__init__()
        at_least(1, width=width, blocks=blocks)
        self.stem = three_layers(inputs, width)
        self.blocks = nn.ModuleList(three_layers(width, width) for _ in range(blocks))
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = block(x).add_(x)
        return self.head(x)
