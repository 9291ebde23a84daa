"""The model variants: which counts each one reads, and how it smooths and scores them."""

lazy from nbtui.core.arrays import Array


class Variant:
    """A formula of the form P(term | class) = (numerator count + α) / denominator.

    The defaults are those of multinomial Naive Bayes. A new variant needs only a subclass in `VARIANTS`.
    """

    name: str
    formula: str
    score_name = "joint"  # the name that explanations give to a class's score
    uses_occurrence_counts = True  # if false, it counts the documents that contain a term
    has_absence_factors = False  # whether each vocabulary term that a text lacks is a factor too
    has_pooled_counts = False  # whether a class's numerator depends on the counts of the other classes
    uses_prior = True
    has_learned_weights = False  # if true, the counts alone are not enough to classify
    supports_semi_supervised = False  # whether keywords and unlabelled documents can extend it
    score_sign = 1  # -1 if a high likelihood counts against the class

    def compute_numerator_counts(self, counts: Array, total_counts: Array) -> Array:
        """Return the numerators before smoothing, from the `counts` in a class and in all classes."""
        return counts

    def compute_denominator(
        self, token_counts: Array, document_counts: Array, vocabulary_size: Array | int, alpha: float
    ) -> Array:
        """Return the smoothed denominators. The first axis of both count arrays is the class."""
        numerator_totals = self.compute_numerator_counts(token_counts, token_counts.sum(axis=0))
        denominator: Array = numerator_totals + alpha * vocabulary_size
        return denominator


class MultinomialVariant(Variant):
    name = "multinomial"
    formula = "(occurrences + α) / (tokens in class + α·V)"
    supports_semi_supervised = True


class BinaryVariant(Variant):
    name = "binary"
    formula = "(documents with word + α) / (their sum over all words + α·V)"
    uses_occurrence_counts = False
    supports_semi_supervised = True


class BernoulliVariant(Variant):
    name = "bernoulli"
    formula = "(documents with word + α) / (documents in class + 2α)"
    uses_occurrence_counts = False
    has_absence_factors = True

    def compute_denominator(
        self, token_counts: Array, document_counts: Array, vocabulary_size: Array | int, alpha: float
    ) -> Array:
        return document_counts + 2 * alpha


class ComplementVariant(Variant):
    name = "complement"
    formula = "(occurrences in other classes + α) / (their tokens + α·V)"
    score_name = "score"
    has_pooled_counts = True
    uses_prior = False
    score_sign = -1

    def compute_numerator_counts(self, counts: Array, total_counts: Array) -> Array:
        complement_counts: Array = total_counts - counts
        return complement_counts


class LinearSvmVariant(Variant):
    name = "fitted"
    formula = "bias + Σ weight × value, with weights fitted to the documents"
    score_name = "total"  # a sum and not a logarithm, so it is displayed unconverted
    uses_occurrence_counts = False
    uses_prior = False
    has_learned_weights = True


class SemiSupervisedVariant(LinearSvmVariant):
    """Replaces a variant with `supports_semi_supervised` when there are keywords or unlabelled documents."""

    name = "taught"
    formula = "bias + Σ weight × value, with weights from fractional counts"


_VARIANT_TYPES = (MultinomialVariant, BinaryVariant, BernoulliVariant, ComplementVariant, LinearSvmVariant)
VARIANTS: dict[str, Variant] = {variant_type.name: variant_type() for variant_type in _VARIANT_TYPES}
NAIVE_BAYES_VARIANTS = tuple(name for name, variant in VARIANTS.items() if not variant.has_learned_weights)
SEMI_SUPERVISED_VARIANT = SemiSupervisedVariant()
