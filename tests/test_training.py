"""The training loop against a plain one, and each of its settings."""

import copy

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torch import nn
from torch.testing import assert_close

from pfs_lib import KAN
from pfs_lib.training import loop
from pfs_lib.training.evaluation import metrics, predict_logits
from pfs_lib.training.optimizer import LeanAdamW
from pfs_lib.training.recipe import Recipe

X = np.random.default_rng(0).uniform(-1, 1, (193, 4)).astype(np.float32)
LABELS = (X[:, 0] ** 2 > 0.25).astype(np.uint8)


def fit(model, recipe, x=X, labels=LABELS, **settings):
    return loop.fit(model, FunctionTransformer(), x, labels, recipe, device="cpu", progress=False, **settings)


@pytest.mark.parametrize("weight", [0, 0.01])
def test_it_is_adamw_with_exponential_decay_on_eq_5(weight):
    ours = KAN([4, 3, 2], dtype=torch.float64)
    plain, x = copy.deepcopy(ours), torch.from_numpy(X).double()
    recipe = Recipe(5, learning_rate=0.01, weight_decay=0.1, gamma=0.5, decay_every=2, regularization=weight)
    fit(ours, recipe, x.numpy(), seed=7)
    optimizer = torch.optim.AdamW(plain.parameters(), weight_decay=0.1)
    torch.manual_seed(7)
    for epoch in range(5):
        optimizer.param_groups[0]["lr"] = 0.01 * 0.5 ** (epoch // 2)
        for batch in torch.randperm(193).split([49, 48, 48, 48]):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(plain(x[batch]), torch.from_numpy(LABELS)[batch])
            (loss + weight * plain.regularization_loss(x[batch[:16]])).backward()
            optimizer.step()
    assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize("schedule", ["exponential", "one_cycle"])
def test_a_kan_learns_what_a_line_cannot(schedule):
    history = fit(KAN([4, 2]), Recipe(20, 16, 0.1, schedule=schedule), monitor=(X, LABELS))
    assert history.curve[-1]["accuracy"] > 90
    assert history.curve[-1]["train_loss"] < history.curve[0]["train_loss"]
    assert 0 < history.extract_s < history.train_s


def test_the_lean_step_gives_adamws_bits_through_a_refinement():
    nets = [KAN([4, 3, 2])]
    nets[0].layers[1].base_weight.requires_grad = False
    nets.append(copy.deepcopy(nets[0]))
    lean, plain = (
        LeanAdamW(nets[0].parameters(), 0.01, 0.1),
        torch.optim.AdamW(nets[1].parameters(), 0.01, weight_decay=0.1, fused=True),
    )
    for grid_size in (5, 5, 10, 10):
        for net, optimizer in zip(nets, (lean, plain), strict=True):
            net.refine(grid_size, optimizer)
            net(torch.from_numpy(X)).square().mean().backward()
        lean.step_and_clear()
        plain.step()
        plain.zero_grad()
    assert_close(nets[0].state_dict(), nets[1].state_dict(), rtol=0, atol=0)


def test_the_seed_alone_decides_and_monitoring_changes_nothing():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), KAN([4, 2]))  # 193 rows: no batch of one may remain
    twins, state = [copy.deepcopy(model) for _ in range(3)], torch.get_rng_state()
    for twin, settings in zip(twins, [{}, {"monitor": (X, LABELS)}, {"seed": 1}], strict=True):
        fit(twin, Recipe(3), **settings)
    first, monitored, reseeded = (predict_logits(twin, X) for twin in twins)
    assert torch.equal(first, monitored) and not torch.equal(first, reseeded)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("grid_updates", [(), ("layers.1",)])
def test_a_loss_that_is_not_finite_stops_training(grid_updates):
    with pytest.raises(FloatingPointError, match="epoch 1: lower the learning rate"):
        fit(KAN([4, 3, 2]), Recipe(3, grid_updates=grid_updates), X * np.nan)


def test_patience_stops_when_accuracy_levels_off():
    history = fit(KAN([4, 2]), Recipe(50, learning_rate=0, patience=2), monitor=(X, LABELS))
    assert len(history.curve) == 3


def test_only_the_named_layers_follow_their_inputs():
    net = KAN([4, 3, 2])
    fit(net, Recipe(1, grid_updates=("layers.1",)), 9 * X)
    assert net.layers[0].grid.abs().max() == 1 < net.layers[1].grid.abs().max()


@pytest.mark.parametrize(("views", "draws"), [(None, 5), (2, 2), (9, 5)])
def test_augmented_views_are_drawn_as_often_as_asked(views, draws):
    drawn = []

    def augment(images, rng):
        drawn.append(rng.random())
        return images

    fit(KAN([4, 2]), Recipe(5, augment=augment, views=views))
    assert len(set(drawn)) == len(drawn) == draws


@pytest.mark.parametrize(("balanced", "expected"), [(False, 0.1), (True, 0.5)])
def test_balancing_removes_the_class_prior(balanced, expected):
    model, x = nn.Linear(1, 2), np.zeros((200, 1), np.float32)
    fit(model, Recipe(150, 200, 0.1, gamma=1, balanced=balanced), x, (np.arange(200) < 20).astype(int))
    assert predict_logits(model, x).softmax(1)[0, 1].item() == pytest.approx(expected, abs=0.01)


def test_balancing_with_smoothing_keeps_a_common_class_and_allows_an_absent_one():
    labels = (np.arange(200) < 2).astype(int)
    model, x = nn.Linear(1, 3), labels[:, None].astype(np.float32)
    fit(model, Recipe(100, 200, 0.1, gamma=1, balanced=True, label_smoothing=0.1), x, labels)
    assert predict_logits(model, x).argmax(1).tolist() == labels.tolist()


def test_metrics_are_macro_averages_in_percent():
    measured = metrics(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]))
    assert measured == pytest.approx({"accuracy": 75, "precision": 75, "recall": 250 / 3, "f1": 220 / 3}, abs=1e-3)


@pytest.mark.parametrize("settings", [{"epochs": 0}, {"epochs": 1, "schedule": "cosine"}])
def test_a_wrong_recipe_is_named(settings):
    with pytest.raises(ValueError, match=list(settings)[-1]):
        Recipe(**settings)
