"""The topics that a workbench has found, and their file in the state directory.

Topics are no part of the corpus or the model, so they are stored at each edit and need no saving.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, HashArray, IntArray
from nbtui.core.errors import InputError
from nbtui.core.files import write_atomically
from nbtui.text.hashing import hash_pairs, hash_strings

_HASHED_PREFIX_LENGTH = 64  # characters


@dataclass(frozen=True)
class TopicScope:
    """The documents in which topics are found: those that pass each filter that is set."""

    search_text: str = ""
    term: str = ""
    label: str = ""  # the documents that are labelled or predicted as this class

    @property
    def title(self) -> str:
        filters = (self.label, self.term and f"“{self.term}”", self.search_text and f"“{self.search_text}”")
        return " ".join(filter(None, filters)) or "all documents"


@dataclass(frozen=True, eq=False)
class CorpusTopic:
    terms: tuple[str, ...]  # the most distinctive first
    document_indices: IntArray  # into the workbench's documents, the most typical first


@dataclass(frozen=True, eq=False)
class TopicSet:
    """The topics of one scope. No document is in two of them.

    Attributes:
        scope_size: The number of documents in the scope, some of which may be in no topic.
        seed: The random seed with which they were found.
        is_edited: Whether the user has shaped them. Only then are they stored, and never replaced unasked.
    """

    scope: TopicScope
    topics: tuple[CorpusTopic, ...]
    scope_size: int
    seed: int = 0
    is_edited: bool = False

    def without_documents(self, is_removed: BoolArray) -> TopicSet:
        """Return this set without the documents where `is_removed` is set, and without emptied topics."""
        removed_masks = [is_removed.take(topic.document_indices) for topic in self.topics]
        removed_count = sum(map(np.count_nonzero, removed_masks))
        if not removed_count:
            return self
        topics = tuple(
            CorpusTopic(topic.terms, topic.document_indices[~mask])
            for topic, mask in zip(self.topics, removed_masks, strict=True)
            if not mask.all()
        )
        return replace(self, topics=topics, scope_size=self.scope_size - int(removed_count))


class TopicStore:
    """The latest `TopicSet` of each scope."""

    def __init__(self) -> None:
        self.topic_sets: dict[TopicScope, TopicSet] = {}
        self._cached_keys: tuple[pl.Series, HashArray] | None = None

    def exchange_topic_set(self, topic_set: TopicSet) -> TopicSet:
        """Replace the set of the scope of `topic_set`, which must have one, and return that."""
        previous = self.topic_sets[topic_set.scope]
        self.topic_sets[topic_set.scope] = topic_set
        return previous

    def get_document_keys(self, texts: pl.Series) -> HashArray:
        """Return a distinct key for each of `texts`, which survives the addition or removal of other rows."""
        cached = self._cached_keys
        if cached is None or cached[0] is not texts:
            prefix_hashes = hash_strings(texts.str.head(_HASHED_PREFIX_LENGTH).to_list())
            hashes = hash_pairs(prefix_hashes, texts.str.len_bytes().to_numpy())
            occurrences = pl.DataFrame({"hash": hashes}).select(pl.int_range(pl.len()).over("hash"))
            cached = self._cached_keys = texts, hash_pairs(hashes, occurrences.to_series().to_numpy())
        return cached[1]

    def write_topic_sets(self, path: Path, texts: pl.Series, source_paths: Iterable[Path]) -> None:
        """Write the edited sets to `path`, as privately as `source_paths`, or delete it if there are none."""
        topic_sets = [topic_set for topic_set in self.topic_sets.values() if topic_set.is_edited]
        try:
            if not topic_sets:
                path.unlink(missing_ok=True)
                return
            records = [
                {
                    "scope": asdict(topic_set.scope),
                    "size": topic_set.scope_size,
                    "seed": topic_set.seed,
                    "topics": [[topic.terms, len(topic.document_indices)] for topic in topic_set.topics],
                }
                for topic_set in topic_sets
            ]
            indices = [topic.document_indices for topic_set in topic_sets for topic in topic_set.topics]
            keys = self.get_document_keys(texts).take(np.concatenate([np.zeros(0, np.int64), *indices]))
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(path, source_paths) as file:
                np.savez(file, records=json.dumps(records), keys=keys)
        except OSError as error:
            raise InputError(f"The topics cannot be stored for the next session ({error}).") from error

    def read_topic_sets(self, path: Path, texts: pl.Series) -> list[TopicSet]:
        """Return the sets stored at `path`, without the documents that `texts` lacks. A bad file has none."""
        with suppress(OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile):
            with path.open("rb") as file, np.load(file) as arrays:
                records = json.loads(arrays["records"].item())
                stored_keys = arrays["keys"]
            return _decode_topic_sets(records, _find_keys(self.get_document_keys(texts), stored_keys))
        return []


def _find_keys(keys: HashArray, queries: HashArray) -> IntArray:
    """Return the index in `keys` of each of `queries`, or -1."""
    order = np.argsort(keys)
    indices = order.take(keys.searchsorted(queries, sorter=order), mode="clip")
    return np.where(keys.take(indices) == queries, indices, -1)


def _decode_topic_sets(records: list[dict[str, Any]], document_indices: IntArray) -> list[TopicSet]:
    """Divide `document_indices` among the topics of `records`. A set that has lost all of them is dropped."""
    topic_sets = []
    start = 0
    for record in records:
        topics = []
        scope_size = int(record["size"])
        for terms, size in record["topics"]:
            indices = document_indices[start : start + size]
            indices = indices[indices >= 0]
            start += size
            scope_size -= size - len(indices)
            if len(indices):
                topics.append(CorpusTopic(tuple(map(str, terms)), indices))
        if topics:
            scope = TopicScope(**record["scope"])
            topic_sets.append(TopicSet(scope, tuple(topics), scope_size, int(record["seed"]), is_edited=True))
    return topic_sets
