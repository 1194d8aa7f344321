"""Datasets: reading, checking, splitting, fetching, generating and augmenting them."""

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.fetch import download
from rsdet_reference.data.read import read_dataset
from rsdet_reference.data.sample import Sample, Split

__all__ = ["Dataset", "Sample", "Split", "download", "read_dataset"]
