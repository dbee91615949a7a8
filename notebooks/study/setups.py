"""The features and recipes that go with each model."""

from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from pfs_lib.data.dataset import Dataset
from pfs_lib.models.blocks import channel_count
from pfs_lib.models.catalogue import MODELS, PIXEL_BUDGET
from pfs_lib.pixels.encoding import EncodedPixels, RawPixels
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.training.recipe import Recipe
from study.runs import Run
from study.study import Study

EPOCHS = {"M": 50, "L": 150}  # by size, from PFSKANs Tables 5 and 7; the other models have 10


def families(models: pd.Series) -> pd.Series:
    return models.map(lambda name: MODELS[name].family)


def paper_features(model: str, data: Dataset, **settings: Any) -> BaseEstimator:
    """The pixel list at the published budget for PFSKAN and PFSMLP, with any `settings`; raw pixels for the rest."""
    if MODELS[model].inputs == "pixel list":
        return PixelList(PIXEL_BUDGET[channel_count(data.image_shape)]).set_params(**settings)
    return RawPixels()


def paper_recipe(study: Study, model: str, data: Dataset) -> Recipe:
    """The PFSKANs schedule, up to the profile's cap. CIFAR-100_10, a tenth the size, has five times the epochs."""
    stretch = study.tuning(data).stretch
    return Recipe(stretch * min(EPOCHS.get(MODELS[model].size, 10), study.profile.epoch_cap), decay_every=stretch)


def paper_run(study: Study, model: str, data: Dataset, seed: int = 0, regularization: float = 0.0) -> Run:
    """A row of PFSKANs Tables 4–7. `regularization` is the λ of Eq. 5."""
    recipe = replace(paper_recipe(study, model, data), regularization=regularization)
    return Run(data, model, paper_features(model, data), recipe, seed)


def selector_runs(study: Study, data: Dataset) -> list[Run]:
    """The two-layer KAN of PFSKANs §2.1 on one of `study.sweep_datasets`, at each of the profile's λ."""
    recipes = (Recipe(study.profile.sweep_epochs, regularization=weight) for weight in study.profile.regularizations)
    return [
        Run(data, "KAN", EncodedPixels(), recipe, options={"hidden": (128,)}, tags={"λ": recipe.regularization})
        for recipe in recipes
    ]


def selector_run(study: Study, name: str, seed: int = 0) -> Run:
    """The selector KAN for one of `study.profile.sweep_datasets`, trained until its validation accuracy levels off.

    It takes the largest λ within half a point of the best validation accuracy. The paper gives no value.
    """
    trials = selector_runs(study, study.sweep_datasets[study.profile.sweep_datasets.index(name)])
    results = study.run(trials)
    chosen = trials[results[results.accuracy >= results.accuracy.max() - 0.5]["λ"].idxmax()]
    data = study.load(name).subset(None, study.profile.test_images)
    # Sweeps score the validation split, so a subset leaves it out, as the run itself does when it has all the images.
    rest = data.validation()
    if (subset := rest.subset(study.profile.selector_images)) is not rest:
        data = replace(data, train_images=subset.train_images, train_labels=subset.train_labels)
    recipe = replace(chosen.recipe, epochs=study.profile.selector_epochs, patience=2)
    return replace(chosen, data=data, recipe=recipe, seed=seed)


def tuning_datasets(study: Study) -> list[Dataset]:
    """Like `study.sweep_datasets`, but at the benchmarks' scale: the best settings depend on the number of steps."""
    sizes = study.profile.train_images, study.profile.test_images
    return [study.load(name).validation().subset(*sizes) for name in study.profile.sweep_datasets]


def search_regularizations(study: Study) -> pd.DataFrame:
    """PFSKAN (M) at each of the profile's λ and seeds. `chosen` marks the best on validation data, which may be 0."""
    searches = []
    for data in tuning_datasets(study):
        rows = study.run(
            replace(paper_run(study, "PFSKAN (M)", data, seed, weight), tags={"λ": weight})
            for weight in map(float, study.profile.regularizations)
            for seed in study.profile.seeds
        )
        best = rows.groupby("λ").accuracy.mean().idxmax()
        searches.append(rows.assign(chosen=rows["λ"] == best, channels=channel_count(data.image_shape)))
    return pd.concat(searches, ignore_index=True)


def benchmark_regularizations(study: Study) -> dict[int, float]:
    """The λ of every KAN in PFSKANs Tables 4–7, by number of channels."""
    rows = search_regularizations(study)
    return rows[rows.chosen].groupby("channels")["λ"].first().to_dict()


def pool_run(study: Study, data: Dataset, size: str, seed: int = 0) -> Run:
    """`PFSKAN-Pool (half)` or `(full)`, up to the profile's cap on epochs."""
    features, options, recipe = study.tuning(data).pool_preset(size)
    recipe = replace(recipe, epochs=min(recipe.epochs, study.profile.pool_epoch_cap))
    return Run(data, f"PFSKAN-Pool ({size})", features, recipe, seed, options)
