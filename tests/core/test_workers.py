import numpy as np
from torch.utils.data import ConcatDataset, Subset

import project
from project.core.workers import own_generators

from tests.plain import Data, Model, Points


def drawing():
    points = Points()
    points.rng = np.random.default_rng(0)
    return points


def test_a_generator_is_found_inside_wrappers():
    (warning,) = own_generators(ConcatDataset([Points(), Subset(drawing(), [0])]), workers=2)
    assert warning.startswith("Points.rng") and "the same draws in every worker and epoch" in warning


def test_a_fit_names_a_data_sets_own_generator(capsys):
    class Drawing(Data):
        def setup(self, stage):
            self.points = drawing()

    project.fit(overrides={"trainer.max_steps": 1, "trainer.accelerator": "cpu"}, model=Model(), datamodule=Drawing())
    assert "".join(capsys.readouterr()).count("Points.rng is a generator of its own") == 1
