"""PFSKANs and Convolutional KANs. Each name loads on first use."""

lazy from pfs_lib.classifier.estimator import PFSKANClassifier
lazy from pfs_lib.data.dataset import Dataset
lazy from pfs_lib.data.load import load_dataset, load_image_folder
lazy from pfs_lib.data.own import find_images, split_images
lazy from pfs_lib.kan.conv import KANConv1d, KANConv2d, KANConv3d
lazy from pfs_lib.kan.linear import KANLinear
lazy from pfs_lib.kan.network import KAN
lazy from pfs_lib.models.catalogue import build_model
lazy from pfs_lib.pixels.edges import EdgeFuseTrim
lazy from pfs_lib.pixels.overlap import overlap_ratio, redundancy_ratio
lazy from pfs_lib.pixels.pixel_list import PixelList
lazy from pfs_lib.pixels.scores import contribution_scores
lazy from pfs_lib.pixels.spline_pool import SplinePool
lazy from pfs_lib.plots.edges import plot_edges

__all__ = [
    "KAN",
    "Dataset",
    "EdgeFuseTrim",
    "KANConv1d",
    "KANConv2d",
    "KANConv3d",
    "KANLinear",
    "PFSKANClassifier",
    "PixelList",
    "SplinePool",
    "build_model",
    "contribution_scores",
    "find_images",
    "load_dataset",
    "load_image_folder",
    "overlap_ratio",
    "plot_edges",
    "redundancy_ratio",
    "split_images",
]
