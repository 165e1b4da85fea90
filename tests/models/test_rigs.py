import numpy as np
import pytest

from facerecon.bfm import load_model
from facerecon.bfm.builtin import EXPRESSIONS
from facerecon.reconstruction.rig import rig


@pytest.mark.parametrize("name", ["jawOpen", "eyeLookOutLeft"])
def test_a_jointed_models_targets_are_its_own_shapes(shipped, name):
    model = load_model(shipped("gnm").folder, "cpu")
    params = model.mean_params()
    params.shape[0, :3] = 1
    rest, morphs = rig(model, params)
    assert morphs.names == EXPRESSIONS
    assert np.allclose(rest, model(params)[0], atol=1e-6)
    params.expression[0, EXPRESSIONS.index(name)] = 1
    target = morphs.offsets[EXPRESSIONS.index(name)]
    assert np.allclose(rest + target, model(params)[0], atol=1e-6)
    assert np.abs(target).max() > 0.003
