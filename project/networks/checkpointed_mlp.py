"""A pre-norm residual MLP that can recompute its blocks in the backward pass to save memory."""

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from project.core.errors import at_least


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.fc = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.fc(self.norm(x)).relu()


class CheckpointedMLP(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, width: int = 1024, blocks: int = 11, checkpointing: bool = True
    ) -> None:
        super().__init__()
        at_least(1, width=width, blocks=blocks)
        self.checkpointing = checkpointing
        self.stem = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointing and self.training else block(x)
        return self.head(x)
