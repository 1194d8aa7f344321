"""Datasets: reading, checking, splitting, fetching, generating and augmenting them."""

from rsdet_reference.data.dataset import Dataset, Sample, Split
from rsdet_reference.data.fetch import download
from rsdet_reference.data.read import read_dataset

__all__ = ["Dataset", "Sample", "Split", "download", "read_dataset"]
