"""The meta device stands in for a GPU: it, too, refuses to be mixed with the CPU."""

import io

import pytest
import torch
from torch import nn

from project.core.inference.devices import follow_the_input
from project.networks.gpt import GPT


class Creates(nn.Module):
    """Each way in which a device gets into a graph."""

    def __init__(self):
        super().__init__()
        self.linear, self.attribute = nn.Linear(3, 3), torch.arange(3.0)

    def forward(self, x):
        x = x.float()[:, :3] + torch.arange(x.size(0), device=x.device)[:, None] + self.attribute.to(x.device)
        with torch.no_grad():
            x = x + torch.eye(3, device=x.device)[0] + torch.ones(3).to(x.device, x.dtype)
        return self.linear(x + torch.tensor([1.0, 2, 3], device=x.device) + torch.zeros_like(x, device=x.device))


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(file).module()


@pytest.mark.slow
@pytest.mark.parametrize("make", [Creates, lambda: GPT(9, 9, 8, 1, 2, shift=True, ngrams=[16])], ids=["creates", "gpt"])
def test_an_export_runs_where_its_input_is(make):
    network, x = make().eval(), torch.randint(9, (5, 4))
    program = torch.export.export(network, (x[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    with pytest.raises(RuntimeError, match="meta|mismatch"):
        reloaded(program).to("meta")(x.to("meta"))
    follow_the_input(program)
    assert reloaded(program)(x).equal(network(x))
    assert reloaded(program).to("meta")(x.to("meta")).is_meta
