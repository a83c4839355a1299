import json
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

import project
from project.settings.compose import recipes

from tests.helpers import checkpoint, flags, run_process, small

ELSEWHERE = """
import sys
sys.modules["project"] = sys.modules["transformers"] = None  # importing them fails
import numpy as np, onnxruntime, torch
for name in sys.argv[1:]:
    for key, x in np.load(f"{name}.npz").items():
        np.save(f"{name}-{key}-pt2.npy", torch.export.load(f"{name}.pt2").module()(torch.from_numpy(x)).detach())
        np.save(f"{name}-{key}-onnx.npy", onnxruntime.InferenceSession(f"{name}.onnx").run(None, {"x": x})[0])
"""


def test_every_network_gives_the_same_outputs_without_this_package(files, cli):
    expected = {}
    for recipe in {
        project.settings.compose.compose(recipe)["model.network"]: recipe for recipe in reversed(recipes())
    }.values():
        cli("fit", "--config", recipe, *flags(small(recipe, files, run_dir=recipe)), "--model.average.decay", 0.9)
        run = project.Run(recipe)
        for kind in ("pt2", "onnx", "safetensors"):
            cli("export", recipe, "--format", kind, "--output", f"{recipe}.{kind}")
            assert run.data.items() <= json.loads(Path(f"{recipe}.{kind}.json").read_text()).items()
        averaged = {
            k.removeprefix("averaged."): v
            for k, v in checkpoint(run, "best")["state_dict"].items()
            if k.startswith("averaged.")
        }
        torch.testing.assert_close(load_file(f"{recipe}.safetensors"), averaged, rtol=0, atol=0)
        shapes = {key: (rows, *run.data["shape"]) for key, rows in (("one", 1), ("five", 5))}
        inputs = {
            key: torch.randint(run.data["inputs"], shape) if run.data["tokens"] else torch.randn(shape)
            for key, shape in shapes.items()
        }
        np.savez(recipe, **{key: x.numpy() for key, x in inputs.items()})
        task = run.load()
        expected[recipe] = {key: task(x).detach().numpy() for key, x in inputs.items()}
    done = run_process(sys.executable, "-c", ELSEWHERE, *expected)
    assert done.returncode == 0, done.stderr
    for recipe, outputs in expected.items():
        for key, output in outputs.items():
            for kind in ("pt2", "onnx"):
                np.testing.assert_allclose(
                    np.load(f"{recipe}-{key}-{kind}.npy"), output, atol=1e-4, err_msg=f"{recipe} {kind}"
                )
