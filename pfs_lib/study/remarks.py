"""A notebook's computed conclusions."""

import re
from collections.abc import Mapping

from IPython.display import Markdown

from .study import Study


def remarks(study: Study, sentences: Mapping[str, str]) -> Markdown:
    """A bullet for each dataset, with a warning where the profile is too small to judge a paper by."""
    lines = []
    for name, sentence in sentences.items():
        # A name is the user's text: as entities in spans of their own, its symbols start no markup or formula.
        text = re.sub(r"[^\w .-]|\b_|_\b", lambda match: f"<span>&#{ord(match[0])};</span>", name)
        lines.append(f"- **{text}**{' (a stand-in for CIFAR-10)' * (name == 'colour_sample')}: {sentence}")
    if study.name == "sample":
        lines.append("\n*The sample profile trains briefly on few images, so this is no verdict on the paper.*")
    return Markdown("\n".join(lines))
