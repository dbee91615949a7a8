import matplotlib.pyplot as plt
import pytest
import torch

from pfs_lib.models.catalogue import build_model
from study.diagrams import draw_architectures, draw_boxes, trace_layers


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def labels(axes):
    return [text.get_text() for text in axes.texts if text.get_text()]


def test_arrows_join_the_named_boxes_and_labels_stay_plain():
    figure, axes = plt.subplots()
    draw_boxes(axes, {"a": (0, 0, r"$\nonsense$", "data"), "b": (2, 1, "b", "kan")}, [("a", "b")])
    figure.canvas.draw()
    (arrow,) = (text for text in axes.texts if not text.get_text())
    assert (tuple(arrow.xyann), tuple(arrow.xy)) == ((0, 0), (2, 1))


def test_rows_give_each_layers_shape_and_parameters():
    models = {name: build_model(name) for name in ("PFSKAN (M)", "CNN (Small)", "KKAN (Small)")}
    figure = draw_architectures(models, dict.fromkeys(models, (1, 28, 28)) | {"PFSKAN (M)": (244,)})
    pfskan, cnn, kkan = figure.axes
    assert pfskan.get_title("left") == "PFSKAN (M): 60,960 parameters"
    assert labels(pfskan) == ["input\n244", "KANLinear\n24\n58,560 par.", "KANLinear\n10\n2,400 par."]
    assert labels(cnn)[1:3] == ["Conv, ReLU\n5×28×28\n50 par.", "MaxPool\n5×14×14"]
    assert labels(kkan)[3] == "KANConv\n25×11×11\n675 par."  # channels, though the layer folds them into the batch


def test_tracing_leaves_the_model_alone():
    model = build_model("ConvKAN (S)", (32, 32, 3)).train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert trace_layers(model, (3, 32, 32))[-1][1] == (10,)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before)
