import pytest
import torch
from torch import nn

from polyglance.models.hardware import linear_gelu
from polyglance.models.integers import IntegerLinear, has_integers
from polyglance.teaching.heads.grids import fit_grids

pytestmark = pytest.mark.skipif(not has_integers(), reason="needs a CPU with VNNI")


def inputs(rows, loud=20):
    x = torch.randn(rows, 64) + 1
    x[:, 3] *= loud
    return x


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(64, 32).requires_grad_(False)


def fitted(layer, later=inputs):
    return fit_grids({"it": layer}, lambda: layer(inputs(5000)), lambda: [layer(later(8)) for _ in range(8)])


def test_a_layer_with_one_loud_channel_keeps_its_outputs(layer):
    rounded, x = IntegerLinear(layer, fitted(layer)["it"], torch.float32), inputs(50)
    for call in (nn.Module.__call__, linear_gelu):
        assert (call(rounded, x) - call(layer, x)).norm() < 0.02 * call(layer, x).norm()


def test_a_row_gives_the_same_alone_and_in_a_batch_and_is_left_as_it_was(layer):
    rounded, x = IntegerLinear(layer, fitted(layer)["it"], torch.float32), inputs(50)
    before = x.clone()
    assert torch.allclose(rounded(x)[7], rounded(x[7:8])[0], atol=1e-6)
    assert x.equal(before)


def test_a_layer_whose_inputs_outgrow_its_grid_stays_in_floating_point(layer):
    assert fitted(layer, lambda rows: inputs(rows, loud=500)) == {}
