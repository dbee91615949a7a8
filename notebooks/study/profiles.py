"""How much work a study does, and on which data. Every profile runs the same code."""

from collections.abc import Mapping
from dataclasses import dataclass

from study import presets


@dataclass(frozen=True)
class Profile:
    datasets: tuple[str, ...]
    sweep_datasets: tuple[str, ...]  # the papers tune on one grey and one colour dataset
    tunings: Mapping[str, presets.Tuning]  # for those of its datasets that were tuned on
    seeds: tuple[int, ...]
    train_images: int | None  # for benchmark runs; None is the whole split
    test_images: int | None
    epoch_cap: int
    sweep_images: int  # sweeps train on this many, with one seed, and score the validation split
    sweep_epochs: int
    selector_images: int | None
    selector_epochs: int  # at most: the selector KAN stops when its validation accuracy levels off
    regularizations: tuple[float, ...]  # λ
    score_thresholds: tuple[float, ...]
    pixel_budgets: tuple[int, ...]
    sparsities: tuple[float, ...]  # fewer values of λ, up to one that switches edges off
    solved_penalties: int | None  # how many of notebook 07's, of which the first are the quickest to solve
    pool_epoch_cap: int  # on the epochs of PFSKAN-Pool's presets
    pool_shares: tuple[float, ...]
    photographs: tuple[str, ...]  # notebook 12's data
    photograph_epochs: int | None  # None leaves them to each classifier
    photograph_sides: tuple[int, ...]  # of the selector KANs' images
    key_pixel_budgets: tuple[int, ...]  # for each level of the pyramid, beside the default
    pretrained: bool  # whether the ResNet probe runs, which needs a download


PROFILES = {
    "sample": Profile(
        datasets=("mnist_sample", "colour_sample"),
        sweep_datasets=("mnist_sample", "colour_sample"),
        tunings={},
        seeds=(0,),
        train_images=2000,
        test_images=1000,
        epoch_cap=4,
        sweep_images=1500,
        sweep_epochs=3,
        selector_images=1500,
        selector_epochs=3,
        regularizations=(0, 1e-5, 1e-4),
        score_thresholds=(0, 0.01, 0.02, 0.05),
        pixel_budgets=(40, 80, 122, 142, 200),
        sparsities=(0, 1e-2),
        solved_penalties=1,
        pool_epoch_cap=3,
        pool_shares=(0.05, 0.3),
        photographs=("marked_sample",),
        photograph_epochs=4,
        photograph_sides=(16, 32),
        key_pixel_budgets=(36,),
        pretrained=False,
    ),
    "paper": Profile(
        datasets=("mnist", "fashion_mnist", "cifar10", "cifar100_10"),
        sweep_datasets=("mnist", "cifar10"),
        tunings={
            "mnist": presets.MNIST,
            "fashion_mnist": presets.FASHION_MNIST,
            "cifar10": presets.CIFAR10,
            "cifar100_10": presets.CIFAR100_10,
        },
        seeds=(0, 1, 2),
        train_images=None,
        test_images=None,
        epoch_cap=30,  # at γ = 0.8 the first 30 epochs hold 99.9% of the summed learning rate
        sweep_images=20_000,
        sweep_epochs=10,
        selector_images=None,
        selector_epochs=20,
        regularizations=(0, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2),
        score_thresholds=(0, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05),
        pixel_budgets=(40, 60, 80, 100, 122, 142, 170, 200, 250),
        sparsities=(0, 1e-4, 1e-3, 3e-3, 1e-2),
        solved_penalties=None,
        pool_epoch_cap=100,
        pool_shares=(0.03, 0.1, 0.3),
        photographs=("tf_flowers", "elpv", "magnetic_tiles"),
        photograph_epochs=None,
        photograph_sides=(32, 64, 128),
        key_pixel_budgets=(36, 144),
        pretrained=True,
    ),
}
