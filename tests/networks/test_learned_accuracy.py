"""Training lowers the error of `learned` on real signatures that it has not seen."""

import numpy as np
import pytest

from paraph.orchestrator.corpus.reading import read_corpus
from paraph.orchestrator.planning.weights import read_weights
from paraph.shared.records.corpus import Label
from paraph.workers.features.learned import Learned
from paraph.workers.io.decoding import read_scan
from paraph.workers.matchers.learned_keypoints import LearnedKeypoints
from paraph.workers.metrics import compute_eer
from paraph.workers.networks.base import RESNET_18, TrainingCallback
from paraph.workers.preprocessing.components import Otsu

pytestmark = pytest.mark.slow

SAMPLES_PER_CLASS = 6


class InitialWeights(TrainingCallback):
    def __init__(self, weights):
        self.weights = weights

    def load_initial_weights(self):
        return self.weights


def read_masks(directory, offset):
    """Return a list for each writer: the genuine masks, followed by as many forgeries."""
    masks = []
    for writer in read_corpus(directory, "1-6").writers:
        masks.append([])
        for label in (Label.GENUINE, Label.FORGERY):
            samples = [sample for sample in writer.samples if sample.label is label]
            for sample in samples[offset::4][:SAMPLES_PER_CLASS]:
                masks[-1].append(
                    Otsu().prepare(read_scan((directory / sample.path).read_bytes(), "scan")).mask
                )
    return masks


def compute_pair_eer(network, writer_masks):
    """Return the EER of the learned distance over all pairs, with one threshold."""
    genuine_scores, forgery_scores = [], []
    for masks in writer_masks:
        features = np.array(list(network.extract_batch(masks)), np.float32)
        distances = LearnedKeypoints(cues="learned").compare(features[:SAMPLES_PER_CLASS], features)[..., 0]
        genuine_scores += list(-distances[np.triu_indices(SAMPLES_PER_CLASS, 1)])
        forgery_scores += list(-distances[:, SAMPLES_PER_CLASS:].ravel())
    return compute_eer(np.array(genuine_scores), np.array(forgery_scores))


def test_training_lowers_the_eer_on_other_signatures_of_the_training_writers(real_corpora, tmp_path):
    directory = real_corpora / "utsig"
    training_masks, test_masks = read_masks(directory, 0), read_masks(directory, 1)
    masks = [mask for writer_masks in training_masks for mask in writer_masks]
    writers, positions = np.divmod(np.arange(len(masks)), 2 * SAMPLES_PER_CLASS)
    callback = InitialWeights(read_weights(RESNET_18, tmp_path))
    eers = []
    for steps in (0, 30):
        network = Learned(steps=steps, unit_px=12, altered=0)
        model = network.fit(masks, writers, positions < SAMPLES_PER_CLASS, 0, callback)
        eers.append(compute_pair_eer(network.with_model(model), test_masks))
    frozen_eer, trained_eer = eers
    assert trained_eer < 0.85 * frozen_eer
