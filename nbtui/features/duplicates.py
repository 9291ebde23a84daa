"""Group duplicate and near-duplicate documents, such as a retweet or a forwarded mail and its original.

1. Each text is reduced to its *template*: its words without numbers, identifiers and markers such as "RT".
2. Short templates are linked if they differ only in one *slot*, which several different words fill.
3. MinHash proposes pairs of longer templates, whose words are then compared exactly. It can miss a pair.
4. Linked templates are clustered, as long as they still resemble the cluster's shortest template.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    HashArray,
    IntArray,
    argsort_stable,
    compute_offsets,
    factorize_values,
    find_run_offsets,
    partition_segments,
    take_unchecked,
)
from nbtui.core.concurrency import map_in_threads, run_in_background
from nbtui.core.labels import DELETED
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import EMPTY_MATRIX, DocumentTermMatrix
from nbtui.features.minhash import MAX_HASH_COUNT, compute_signatures, find_candidate_pairs
from nbtui.features.normalized_words import NormalizedWords, WordKind
from nbtui.text.hashing import HashIndex, factorize_hashes, mix_hash
from nbtui.text.vocabulary import Vocabulary

# Templates.
_MIN_TEXTS_FOR_FREQUENCIES = 50  # In a smaller corpus, ordinary words are rare too.
_MAX_IDENTIFIERS = 2
_MAX_UNIQUE_IDENTIFIERS = 6  # A UUID is five words.

# Slots.
_MAX_SLOT_TEMPLATE_LENGTH = 8  # In distinct words. MinHash finds longer templates.
_MIN_SLOT_VALUES = 3
_MIN_SLOT_LIFT = 50  # How many times more often than by chance the words around a slot occur together.
_LOG_FIXED_POINT_SCALE = 1024

# Similarity. More hash functions miss fewer pairs, and a small corpus can afford `MAX_HASH_COUNT`.
_LARGE_CORPUS_HASH_COUNT = 16
_MAX_THOROUGH_ENTRIES = 500_000
_MIN_SHARED_WORDS = 4
_MIN_LONG_TEXT_WORDS = 15  # This many distinct words do not all occur in another text by chance.
# Shared words are distinctive if four are in at most 2% of the distinct texts, or three in at most 1%.
_DISTINCTIVENESS_BY_FREQUENCY = {0.01: 4, 0.02: 3}
_MIN_DISTINCTIVENESS = 12
_MIN_ROOT_OVERLAP = 0.6  # The fraction of the words of a cluster's shortest template that a member has.
_OVERLAP_BATCH_ENTRIES = 1 << 16

# The latest document fingerprints and their group keys, so that a label edit does not repeat the search.
_group_cache: WeakKeyDictionary[Vocabulary, tuple[HashArray, HashArray]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class DuplicateGroups:
    """The documents that have a duplicate or a near-duplicate. Each array has an entry for each of them.

    They are ordered by group. Groups with conflicting labels come first, then larger ones, then earlier ones.
    """

    document_indices: IntArray
    group_ids: IntArray  # Ascending from 0.
    conflict_mask: BoolArray  # Whether the document's group has more than one label.
    near_duplicate_mask: BoolArray  # Whether no other document has exactly the same words.

    @property
    def group_count(self) -> int:
        return int(self.group_ids[-1]) + 1 if len(self.group_ids) else 0

    @property
    def conflict_count(self) -> int:
        """The number of groups that have more than one label."""
        return int(self.group_ids[self.conflict_mask].max(initial=-1)) + 1


@dataclass(frozen=True, eq=False)
class _Templates:
    """The distinct templates of a corpus. A template's id is its rank by length, then by fingerprint."""

    words: NormalizedWords
    stripped: Dataset  # The template of each document of `words`.
    document_frequencies: IntArray  # For each word, the number of distinct texts that contain it.
    template_ids: IntArray  # For each document.
    representatives: IntArray  # For each template, the index of its shortest document.
    text_counts: IntArray  # For each template, the number of distinct texts.

    @classmethod
    def from_words(cls, words: NormalizedWords) -> _Templates:
        documents = words.dataset
        text_indices, _ = factorize_hashes(documents.document_fingerprints)
        frequencies = _count_document_frequencies(documents, len(words.hashes))
        duplicate_indices = np.delete(np.arange(len(documents)), text_indices)
        frequencies -= _count_document_frequencies(
            documents.select_rows(duplicate_indices), len(words.hashes)
        )

        is_unique = frequencies == 1
        if len(text_indices) < _MIN_TEXTS_FOR_FREQUENCIES:
            is_unique &= words.kinds != WordKind.ALPHABETIC
        strip_block = partial(_strip_variable_words, words, is_unique)
        stripped = replace(documents, blocks=tuple(map_in_threads(strip_block, documents.blocks)))

        text_indices = _sort_by_length(documents, text_indices)
        first_indices, _ = factorize_hashes(stripped.document_fingerprints.take(text_indices))
        representatives = _sort_by_length(stripped, text_indices.take(first_indices))
        # `factorize_hashes` assigns ids by first occurrence, so the representatives go first.
        fingerprints = np.concatenate(
            [stripped.document_fingerprints.take(representatives), stripped.document_fingerprints]
        )
        template_ids = factorize_hashes(fingerprints)[1][len(representatives) :]
        text_counts = np.bincount(template_ids.take(text_indices))
        return cls(words, stripped, frequencies, template_ids, representatives, text_counts)

    def __len__(self) -> int:
        return len(self.representatives)

    @cached_property
    def distinctiveness(self) -> IntArray:
        """The score of each word in `_DISTINCTIVENESS_BY_FREQUENCY`; 0 for a common one."""
        frequencies = self.document_frequencies / self.text_counts.sum()
        conditions = [frequencies <= limit for limit in _DISTINCTIVENESS_BY_FREQUENCY]
        return np.select(conditions, list(_DISTINCTIVENESS_BY_FREQUENCY.values()), 0)


def find_duplicate_groups(dataset: Dataset) -> HashArray:
    """Return a group key for each document of `dataset`, which is equal for duplicates and near-duplicates.

    The key depends on neither the row order nor the settings: it is the fingerprint of the normalized words
    of the shortest document with the group's shortest template. The latest result is cached by vocabulary.
    """
    fingerprints = dataset.document_fingerprints
    if cached := _group_cache.get(dataset.vocabulary):
        cached_fingerprints, group_keys = cached
        if np.array_equal(cached_fingerprints, fingerprints):
            return group_keys
    group_keys = compute_groups(dataset)
    _group_cache[dataset.vocabulary] = (fingerprints, group_keys)
    return group_keys


def compute_groups(dataset: Dataset, max_thorough_entries: int = _MAX_THOROUGH_ENTRIES) -> HashArray:
    """Return the result of `find_duplicate_groups`, without reading or replacing its cache entry.

    Above `max_thorough_entries` (document, word) entries, fewer hashes are used, which miss a few more pairs.
    """
    words = NormalizedWords.from_dataset(dataset)
    documents = words.dataset
    if not documents.distinct_term_counts.any():
        return documents.document_fingerprints
    templates = _Templates.from_words(words)
    is_thorough = templates.document_frequencies.sum() <= max_thorough_entries
    hash_count = MAX_HASH_COUNT if is_thorough else _LARGE_CORPUS_HASH_COUNT
    get_slot_links = run_in_background(partial(_find_slot_links, templates))
    links = np.hstack([_find_similar_links(templates, hash_count), get_slot_links()])
    root_ids = _cluster_templates(templates, links)
    key_by_template = documents.document_fingerprints.take(templates.representatives.take(root_ids))
    return key_by_template.take(templates.template_ids)


def collect_duplicate_groups(dataset: Dataset) -> DuplicateGroups:
    """Return the groups of two or more documents in `dataset`, excluding deleted documents."""
    document_indices = np.flatnonzero(dataset.labels != DELETED)
    group_ids, _ = HashIndex().add_hashes(find_duplicate_groups(dataset)[document_indices])
    group_sizes = np.bincount(group_ids)
    has_duplicate = group_sizes.take(group_ids) > 1
    document_indices = document_indices[has_duplicate]
    group_ids = group_ids[has_duplicate]

    labels = dataset.labels[document_indices]
    max_label_by_group = np.full(len(group_sizes), -1, labels.dtype)
    np.maximum.at(max_label_by_group, group_ids, labels)
    has_conflict = np.zeros(len(group_sizes), bool)
    has_conflict[group_ids[(labels >= 0) & (labels != max_label_by_group.take(group_ids))]] = True

    words = NormalizedWords.from_dataset(dataset.select_rows(document_indices))
    text_ids, _ = HashIndex().add_hashes(words.dataset.document_fingerprints)
    is_near_duplicate = np.bincount(text_ids).take(text_ids) == 1

    first_index_by_group = np.full(len(group_sizes), len(dataset))
    np.minimum.at(first_index_by_group, group_ids, document_indices)
    order = np.lexsort(
        (first_index_by_group.take(group_ids), -group_sizes.take(group_ids), ~has_conflict.take(group_ids))
    )
    group_ids = group_ids[order]
    group_ranks = (np.diff(group_ids, prepend=-1) != 0).cumsum() - 1
    return DuplicateGroups(
        document_indices[order], group_ranks, has_conflict.take(group_ids), is_near_duplicate[order]
    )


def _count_document_frequencies(dataset: Dataset, word_count: int) -> IntArray:
    frequencies = np.zeros(word_count, np.int64)
    for matrix in dataset.blocks:
        np.add.at(frequencies, matrix.term_ids.astype(np.intp), 1)
    return frequencies


def _sort_by_length(dataset: Dataset, indices: IntArray) -> IntArray:
    """Sort the indices of distinct documents by length, then by fingerprint."""
    indices = indices.take(dataset.document_fingerprints.take(indices).argsort())
    return indices.take(argsort_stable(dataset.distinct_term_counts.take(indices)))


def _strip_variable_words(
    words: NormalizedWords, is_unique: BoolArray, matrix: DocumentTermMatrix
) -> DocumentTermMatrix:
    """Return the template of each document. `is_unique` marks the words that occur in only one text.

    Numbers and markers are removed. Identifiers and unique words are removed if the document has few,
    since otherwise they are its content. A document that would be left empty keeps all its words.
    """
    is_variable = is_unique | (words.kinds != WordKind.ALPHABETIC)
    entry_indices = np.flatnonzero(take_unchecked(is_variable, matrix.term_ids))
    row_indices = matrix.row_offsets.searchsorted(entry_indices, "right") - 1
    term_ids = matrix.term_ids.take(entry_indices)
    kinds = words.kinds.take(term_ids)

    def count_per_document(entry_mask: BoolArray) -> IntArray:
        """Return, for each of `entry_indices`, how many entries of its document are in `entry_mask`."""
        return np.bincount(row_indices[entry_mask], minlength=len(matrix)).take(row_indices)

    fixed_counts = matrix.row_lengths.take(row_indices) - count_per_document(
        np.ones(len(entry_indices), bool)
    )
    is_identifier = kinds == WordKind.IDENTIFIER
    is_unique_identifier = is_identifier & is_unique.take(term_ids)
    is_reused_identifier = is_identifier & ~is_unique_identifier
    is_unique_word = kinds == WordKind.ALPHABETIC
    max_unique_words = np.where(count_per_document(kinds == WordKind.MARKER) > 0, 2, 1)
    is_removed = np.select(
        [is_unique_identifier, is_reused_identifier, is_unique_word],
        [
            count_per_document(is_identifier) <= _MAX_UNIQUE_IDENTIFIERS,
            count_per_document(is_reused_identifier) <= np.minimum(fixed_counts, _MAX_IDENTIFIERS),
            count_per_document(is_unique_word) <= max_unique_words,
        ],
        True,
    )
    is_removed &= count_per_document(is_removed) < matrix.row_lengths.take(row_indices)
    keep_mask = np.ones(len(matrix.term_ids), bool)
    keep_mask[entry_indices[is_removed]] = False
    matrix = matrix.filter_entries(keep_mask)
    # These are the fingerprints that texts of only the remaining words would have.
    return replace(matrix, fingerprints=mix_hash(matrix.sum_by_row(_hash_entries(matrix, words.hashes))))


def _hash_entries(matrix: DocumentTermMatrix, word_hashes: HashArray) -> HashArray:
    """Return each entry's word hash times its count. A row's sum is the hash of its multiset of words."""
    return word_hashes.take(matrix.term_ids) * matrix.counts.astype(np.uint64)


def _select_as_matrix(dataset: Dataset, indices: IntArray) -> DocumentTermMatrix:
    """Return the documents at `indices`, which must ascend, as one block."""
    return DocumentTermMatrix.concatenate_rows([EMPTY_MATRIX, *dataset.select_rows(indices).blocks])


def _find_slot_links(templates: _Templates) -> IntArray:
    """Link short templates that are equal but for one word, such as a name, that takes several values.

    A context is a template with at most one word removed. Each template is linked to the first template
    of its largest context. Returns template ids of shape (2, link_count), the higher id first.
    """
    text_count = int(templates.text_counts.sum())
    if text_count < _MIN_TEXTS_FOR_FREQUENCIES:
        return np.zeros((2, 0), np.int64)
    lengths = templates.stripped.distinct_term_counts.take(templates.representatives)
    indices = np.sort(templates.representatives[(lengths > 0) & (lengths <= _MAX_SLOT_TEMPLATE_LENGTH)])
    matrix = _select_as_matrix(templates.stripped, indices)
    template_ids = templates.template_ids.take(indices)
    entry_hashes = _hash_entries(matrix, templates.words.hashes)
    template_hashes = matrix.sum_by_row(entry_hashes)
    # There is a context for each entry, without that word, and then one for each complete template.
    context_hashes = np.concatenate(
        [matrix.broadcast_to_entries(template_hashes) - entry_hashes, template_hashes]
    )
    _, context_ids = factorize_hashes(context_hashes)
    member_ids = np.concatenate([matrix.broadcast_to_entries(template_ids), template_ids])
    first_members = np.full(len(context_ids), len(templates))
    np.minimum.at(first_members, context_ids, member_ids)
    entry_contexts = context_ids[: len(matrix.term_ids)]
    value_counts = np.bincount(context_ids).take(entry_contexts)
    supports = np.bincount(context_ids, templates.text_counts.take(member_ids)).take(entry_contexts)

    # After a marker such as "RT", one other value in a context of several words is evidence enough.
    originals = _select_as_matrix(templates.words.dataset, indices)
    has_marker = originals.sum_by_row(templates.words.kinds.take(originals.term_ids) == WordKind.MARKER) > 0
    min_value_counts = np.where(has_marker & (matrix.row_lengths > 2), 2, _MIN_SLOT_VALUES)
    is_slot = value_counts >= matrix.broadcast_to_entries(min_value_counts)
    is_slot &= matrix.broadcast_to_entries(matrix.row_lengths > 1)
    is_slot &= _are_collocations(matrix, templates.document_frequencies, supports, text_count)

    entry_indices = np.flatnonzero(is_slot)
    sources = member_ids.take(entry_indices)
    targets = first_members.take(entry_contexts.take(entry_indices))
    order = np.lexsort((targets, -value_counts.take(entry_indices), sources))
    best_links = order.take(find_run_offsets(sources.take(order))[:-1])
    return np.stack([sources.take(best_links), targets.take(best_links)])


def _are_collocations(
    matrix: DocumentTermMatrix, frequencies: IntArray, supports: Array, text_count: int
) -> BoolArray:
    """Return, for each entry, whether the other words of its document form a collocation.

    `supports` is the number of texts that consist of those words and at most one more. It must be far above
    chance, or half the frequency of one of the words. Rows of categorical values are neither.
    """
    entry_frequencies = frequencies.take(matrix.term_ids)
    # Fixed point, so that the sums do not depend on the order of the terms.
    word_logs = np.round(np.log2(entry_frequencies / text_count) * _LOG_FIXED_POINT_SCALE).astype(np.int64)
    context_logs = matrix.broadcast_to_entries(matrix.sum_by_row(word_logs)) - word_logs
    chance_probabilities = np.exp2(context_logs / _LOG_FIXED_POINT_SCALE)
    is_collocation: BoolArray = supports >= _MIN_SLOT_LIFT * text_count * chance_probabilities

    # A context's rarest word is its document's rarest, unless that is the word removed.
    starts = matrix.row_offsets[:-1]
    min_frequencies = np.minimum.reduceat(entry_frequencies, starts)
    is_rarest = entry_frequencies == matrix.broadcast_to_entries(min_frequencies)
    rarest_counts = matrix.sum_by_row(is_rarest.astype(np.int32))
    is_only_rarest = is_rarest & matrix.broadcast_to_entries(rarest_counts == 1)
    second_min_frequencies = np.minimum.reduceat(
        np.where(is_only_rarest, text_count, entry_frequencies), starts
    )
    context_frequencies = np.where(
        is_only_rarest,
        matrix.broadcast_to_entries(second_min_frequencies),
        matrix.broadcast_to_entries(min_frequencies),
    )
    is_collocation |= 2 * supports >= context_frequencies
    return is_collocation


def _find_similar_links(templates: _Templates, hash_count: int) -> IntArray:
    """Link similar templates. Returns template ids of shape (2, link_count), the higher id first."""
    originals = templates.words.dataset
    signatures = compute_signatures(
        templates.stripped.blocks,
        templates.words.hashes,
        templates.document_frequencies,
        int(templates.text_counts.sum()),
        hash_count,
    ).take(templates.representatives, axis=1)
    is_long_enough = originals.distinct_term_counts.take(templates.representatives) >= _MIN_SHARED_WORDS
    links = find_candidate_pairs(signatures, is_long_enough)
    pairs = templates.representatives.take(links)
    is_similar = _are_similar(templates.stripped, pairs, templates.distinctiveness)
    # Shared numbers count too, so if both documents were stripped, their originals are compared as well.
    was_stripped = originals.distinct_term_counts.take(pairs) > templates.stripped.distinct_term_counts.take(
        pairs
    )
    pending = np.flatnonzero(was_stripped.all(axis=0) & ~is_similar)
    is_similar[pending] = _are_similar(originals, pairs[:, pending], templates.distinctiveness)
    return links[:, is_similar]


def _are_similar(dataset: Dataset, pairs: IntArray, distinctiveness: IntArray) -> BoolArray:
    """Return whether each pair passes `_is_near_duplicate`, or shares most words and several rare ones."""
    lengths = np.sort(dataset.distinct_term_counts.take(pairs), axis=0)
    is_comparable = lengths[1] <= 2 * lengths[0]
    shorter_lengths, longer_lengths = lengths[:, is_comparable]
    shared_counts, shared_scores = _measure_overlap(dataset, pairs[:, is_comparable], distinctiveness)
    has_majority_overlap = 3 * shared_counts > shorter_lengths + longer_lengths  # Jaccard index above 1/2.
    has_rare_overlap = has_majority_overlap & (shared_scores >= _MIN_DISTINCTIVENESS)
    is_similar = np.zeros(len(is_comparable), bool)
    is_similar[is_comparable] = has_rare_overlap | _is_near_duplicate(
        shared_counts, shorter_lengths, longer_lengths
    )
    return is_similar


def _is_near_duplicate(
    shared_counts: IntArray, shorter_lengths: IntArray, longer_lengths: IntArray
) -> BoolArray:
    """Return whether each pair differs in few enough words. All three arguments count distinct words.

    A pair may differ by a third of its shared words. If one text contains all of the other, it may differ
    by half of them, or by all of them if the texts are long.
    """
    differing_counts = shorter_lengths + longer_lengths - 2 * shared_counts
    max_added_counts = np.where(shared_counts < _MIN_LONG_TEXT_WORDS, shared_counts // 2, shared_counts)
    max_differing_counts = np.where(shared_counts < shorter_lengths, shared_counts // 3, max_added_counts)
    is_near: BoolArray = (shared_counts >= _MIN_SHARED_WORDS) & (differing_counts <= max_differing_counts)
    return is_near


def _measure_overlap(dataset: Dataset, pairs: IntArray, word_scores: IntArray) -> IntArray:
    """Count the distinct words that the two documents in each column of `pairs` have in common.

    Returns shape (2, pair_count): the counts, then the sums of those words' `word_scores`.
    """
    document_indices, inverse = factorize_values(pairs.ravel())
    matrix = _select_as_matrix(dataset, document_indices)
    row_pairs = inverse.reshape(2, -1)

    def measure_batch(bounds: tuple[int, int]) -> IntArray:
        start, stop = bounds
        pair_count = stop - start
        sides = [matrix.select_rows(rows) for rows in row_pairs[:, start:stop]]
        # A key packs a pair's index and a term id, so a shared word is a key that occurs twice.
        pair_keys = np.arange(pair_count) << 32
        keys = np.concatenate([side.broadcast_to_entries(pair_keys) | side.term_ids for side in sides])
        keys.sort(kind="stable")  # The stable sort only has to merge two sorted halves.
        shared_keys = keys[1:][keys[1:] == keys[:-1]]
        pair_indices = shared_keys >> 32
        scores = np.bincount(pair_indices, word_scores.take(shared_keys & 0xFFFFFFFF), pair_count)
        return np.stack([np.bincount(pair_indices, minlength=pair_count), scores.astype(np.int64)])

    entry_offsets = compute_offsets(matrix.row_lengths.take(row_pairs[0]))
    batches = partition_segments(entry_offsets, _OVERLAP_BATCH_ENTRIES)
    return np.hstack([np.zeros((2, 0), np.int64), *map_in_threads(measure_batch, batches)])


def _cluster_templates(templates: _Templates, links: IntArray) -> IntArray:
    """Return the id of the first template of each template's cluster.

    Each template joins its first neighbor, which gives a forest. The trees of one connected component are
    merged only if their roots resemble the component's, so a chain of similar texts is not one group.
    """
    tree_roots = _attach_to_first_neighbors(np.arange(len(templates)), links)
    component_roots = tree_roots
    while (links := _relabel_links(links, component_roots)).size:
        component_roots = _attach_to_first_neighbors(component_roots, links)

    merged_roots = np.unique(tree_roots[tree_roots != component_roots])
    pairs = templates.representatives.take(np.stack([merged_roots, component_roots.take(merged_roots)]))
    min_shared_counts = _MIN_ROOT_OVERLAP * templates.stripped.distinct_term_counts.take(pairs[1])
    is_similar = np.zeros(len(templates), bool)
    shared_counts, _ = _measure_overlap(templates.stripped, pairs, templates.distinctiveness)
    is_similar[merged_roots] = shared_counts >= min_shared_counts
    return np.where(is_similar.take(tree_roots), component_roots, tree_roots)


def _relabel_links(links: IntArray, roots: IntArray) -> IntArray:
    """Return the links between different trees as links between their roots, the higher id first."""
    links = roots.take(links)
    return np.sort(links[:, links[0] != links[1]], axis=0)[::-1]


def _attach_to_first_neighbors(roots: IntArray, links: IntArray) -> IntArray:
    """Attach each root in `links[0]` to its lowest neighbor in `links[1]`, and compress the paths."""
    roots = roots.copy()
    np.minimum.at(roots, links[0], links[1])
    while not np.array_equal(ancestors := roots.take(roots), roots):
        roots = ancestors
    return roots
