"""The classifier on the user's images (notebook 10)."""

import matplotlib.pyplot as plt
import seaborn as sns

from study.study import Study
from study.style import FAMILIES, family_palette, plain


def plot_scores(study: Study) -> None:
    scores, counts = study.table("own_images_scores"), study.table("own_images_confusion")
    ticks, counts = [plain(label[:20]) for label in counts.label], counts.filter(like="predicted_")
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.5 + min(len(ticks), 40) / 10), width_ratios=(2, 3))
    palette = family_palette(scores.model) | {"PFSKANClassifier": FAMILIES["PFSKAN-Pool"]}
    sns.barplot(scores, x="balanced accuracy", y="model", hue="model", palette=palette, ax=left)
    for bars in left.containers:
        left.bar_label(bars, fmt="%.1f", padding=2)
    left.set(xlabel="balanced test accuracy (%)", ylabel="", xlim=(0, 115), xticks=range(0, 101, 25))
    shares = 100 * counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    sns.heatmap(
        shares.set_axis(ticks).set_axis(ticks, axis=1),
        vmin=0,
        vmax=100,
        cmap="Blues",
        annot=counts.astype(str).replace("0", "").to_numpy() if len(ticks) <= 15 else False,
        fmt="",
        cbar_kws={"label": "share of the true class (%)"},
        ax=right,
    )
    right.set(xlabel="predicted class", ylabel="true class", title="test images")
    right.tick_params(axis="y", rotation=0)
    study.save_figure(figure, "own_images_scores")
