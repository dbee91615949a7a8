"""A notebook's computed conclusions."""

import re
from collections.abc import Mapping

import pandas as pd
from IPython.display import Markdown

from study.study import Study


def leaders(scores: pd.Series) -> str:
    """The label of the highest score, or those of all that tie for it."""
    return " tied with ".join(map(str, scores.index[scores >= scores.max() - 1e-9]))


def remarks(study: Study, sentences: Mapping[str, str]) -> Markdown:
    """A bullet for each dataset, with a warning where the profile is too small to judge a paper by."""
    lines = []
    for name, sentence in sentences.items():
        # A name is the user's text: as entities in spans of their own, its symbols start no markup or formula.
        text = re.sub(r"[^\w .-]|\b_|_\b", lambda match: f"<span>&#{ord(match[0])};</span>", name)
        lines.append(f"- **{text}**{' (a stand-in for CIFAR-10)' * (name == 'colour_sample')}: {sentence}")
    if study.own_data:
        scored = len(study.datasets[0].test_labels), len(study.sweep_datasets[0].test_labels)
        lines.append(
            "\n*Scores rest on {:,} test or {:,} validation images: a few images' gap is noise.*".format(*scored)
        )
    if study.name == "sample":
        lines.append("\n*The sample profile trains briefly on few images, so this is no verdict on the paper.*")
    return Markdown("\n".join(lines))
