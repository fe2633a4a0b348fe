"""The plug-in of the stored run `plug-in`."""

import numpy as np

import paraph


class InkBands(paraph.TrainableFeatures):
    bands: int = 6

    def fit(self, masks, writers, genuine, seed):
        return {"mean": np.mean([self.measure_bands(mask) for mask in masks], axis=0)}

    def extract(self, mask):
        return self.measure_bands(mask) / self.model["mean"]

    def measure_bands(self, mask):
        return np.array([band.mean() for band in np.array_split(mask, self.bands)])
