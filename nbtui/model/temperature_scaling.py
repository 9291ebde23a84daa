"""The calibration of a model: temperature scaling, with a discount for unfamiliar text.

Arrays of scores and probabilities have shape (class_count, document_count). Coverages are those of
`compute_coverages`, with shape (document_count,).
"""

from dataclasses import dataclass

import numpy as np

from nbtui.core.arrays import Array, FloatArray

_DISCOUNT_EXPONENT = 2.0  # it cannot be fitted, because a training corpus has no out-of-distribution text
_MAX_FALLBACK_ODDS = 17 / 3  # a probability of 0.85, so that even a larger prior is not a high confidence
_MIN_FALLBACK_WEIGHT = 1e-12


@dataclass(frozen=True)
class TemperatureScaling:
    """A calibration whose temperature is `base_temperature` · (1 + known terms) ^ `length_exponent`.

    The temperature is multiplied by exp(`coverage_slope` · (1 − coverage)). No step changes which class
    is the most probable.
    """

    base_temperature: float
    length_exponent: float
    coverage_slope: float = 0.0
    min_coverage: float = 0.0  # a text with less is unfamiliar
    is_one_vs_rest: bool = False  # whether each score is a log odds of its own class against the rest

    def apply_temperature(
        self, scores: FloatArray, known_term_counts: Array, coverages: FloatArray
    ) -> FloatArray:
        """Return the scores whose softmax is the calibrated probabilities of a familiar text."""
        if self.is_one_vs_rest:
            # Under a softmax of raw margins, a rare class's probability mostly follows the other classes'.
            scores = np.minimum(scores, 0) - np.log1p(np.exp(-np.abs(scores)))  # the log sigmoid
        temperatures = self.base_temperature * (1.0 + known_term_counts) ** self.length_exponent
        temperatures = temperatures * np.exp(self.coverage_slope * (1 - coverages))
        scaled_scores: FloatArray = scores / temperatures
        return scaled_scores

    def compute_familiarities(self, coverages: FloatArray) -> FloatArray:
        """Return the weight of the model's own probabilities: 1 from `min_coverage` up, and 0 at 0."""
        if not self.min_coverage:
            return np.ones(len(coverages))
        familiarities: FloatArray = np.minimum(coverages / self.min_coverage, 1) ** _DISCOUNT_EXPONENT
        return familiarities

    def discount_unfamiliar_texts(
        self, probabilities: FloatArray, coverages: FloatArray, priors: FloatArray
    ) -> FloatArray:
        """Mix the `probabilities` of each text below `min_coverage` with `priors`, of shape (class_count,).

        The priors are clipped to that of the text's most probable class, which therefore stays first.
        """
        columns = np.flatnonzero((coverages < self.min_coverage) & probabilities.any(axis=0))
        if not len(columns):
            return probabilities
        unfamiliar = probabilities[:, columns]
        max_weights = np.minimum(priors[unfamiliar.argmax(axis=0)], _MAX_FALLBACK_ODDS * (1 - priors.max()))
        fallback = np.minimum(priors[:, None], max_weights) + _MIN_FALLBACK_WEIGHT
        familiarities = self.compute_familiarities(coverages[columns])
        discounted = probabilities.copy()
        discounted[:, columns] = familiarities * unfamiliar + (1 - familiarities) * fallback / fallback.sum(0)
        return discounted
