"""Download and load a static embedding model: a tokenizer, and a table with a vector for each token.

The layout is Model2Vec's: `tokenizer.json` and `model.safetensors`. Both are data, so loading runs no
downloaded code. A request names only the model, and carries no text.
"""

import json
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
lazy import hashlib

lazy import huggingface_hub
lazy import numpy as np
lazy from httpx2 import HTTPError
lazy from huggingface_hub.errors import (
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)
lazy from safetensors import SafetensorError
lazy from safetensors.numpy import load_file
lazy from tokenizers import CompiledTokenizer, Tokenizer
lazy from tqdm import tqdm

from nbtui.core.arrays import Array, IntArray, compute_offsets, sum_segments
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.files import FileSignature, expand_user_path, format_os_error, get_file_signature
from nbtui.core.options import OptionType, require_valid

_TOKENIZER_FILE = "tokenizer.json"
_TABLE_FILE = "model.safetensors"
_MODEL_FILES = (_TOKENIZER_FILE, _TABLE_FILE)
_LOAD_LOCK = threading.Lock()  # The folds of a model start in several threads, and must share one copy.

type _LazyTokenizer = CompiledTokenizer  # A dataclass evaluates its annotations, which would import it.


class NamedModel(NamedTuple):
    """A model on the Hugging Face Hub that has a short name."""

    model_id: str
    megabytes: int


NAMED_MODELS = {
    "english": NamedModel("minishlab/potion-base-8M", 31),
    "multilingual": NamedModel("minishlab/potion-multilingual-128M", 531),
}


class EmbeddingModelType(OptionType[str]):
    """A key of `NAMED_MODELS`, a Hugging Face id, a directory, or "". A directory becomes absolute."""

    metavar = "MODEL"
    placeholder = "english, multilingual or a directory"

    def validate_value(self, value: Any) -> str:
        expected = f"{', '.join(NAMED_MODELS)}, a Hugging Face id such as owner/name, or a directory"
        require_valid(value is None or isinstance(value, str | os.PathLike), expected, value)
        if not value or value in NAMED_MODELS:
            return str(value or "")
        path = expand_user_path(value)
        # An absolute path need not exist, so that a model file whose directory is gone gets its own error.
        if path.is_dir() or PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute():
            return os.path.abspath(path)  # noqa: PTH100
        require_valid(is_hub_model_id(os.fspath(value)), expected, value)
        return str(value)


@dataclass(frozen=True)
class EmbeddingIdentity:
    """What a model file records about an embedding model."""

    model_id: str  # a Hugging Face id, or the absolute path of a directory
    revision: str  # the commit hash, or "" for a directory
    checksum: str  # the SHA-256 of the tokenizer file followed by the table file


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    """A loaded model. It is immutable, and any thread may use it."""

    identity: EmbeddingIdentity
    table: Array  # float32, of shape (token_count, dimension)
    tokenizer: _LazyTokenizer
    ignored_token_ids: IntArray  # special tokens, the unknown token and the bare word-boundary mark

    @property
    def dimension(self) -> int:
        return int(self.table.shape[1])

    def tokenize_words(self, words: Sequence[str]) -> tuple[IntArray, IntArray]:
        """Return the concatenated token ids of `words`, and the number of tokens of each, which may be 0."""
        encodings = self.tokenizer.encode_batch(
            list(words), add_special_tokens=False, padding=None, truncation=None
        )
        id_lists = [encoding.ids for encoding in encodings]
        token_ids = np.fromiter(chain.from_iterable(id_lists), np.int32)
        offsets = compute_offsets(np.fromiter(map(len, id_lists), np.int64, len(id_lists)))
        is_used = ~np.isin(token_ids, self.ignored_token_ids)
        return token_ids[is_used], sum_segments(is_used.astype(np.int64), offsets)


def load_embedding_model(name: str, progress: ProgressCallback = ignore_progress) -> EmbeddingModel:
    """Load a model, and download it first unless it is in the Hugging Face cache.

    Args:
        name: A key of `NAMED_MODELS`, a Hugging Face id, or the absolute path of a directory.
        progress: Receives the progress of a download.

    Raises:
        InputError: If the model cannot be downloaded, or is not a static embedding model.
    """
    model_id = resolve_model_id(name)
    directory = _find_local_directory(model_id) or _download_model(model_id, None, progress)
    return _load_directory(model_id, directory)


def load_recorded_model(
    identity: EmbeddingIdentity, progress: ProgressCallback = ignore_progress
) -> EmbeddingModel:
    """Load exactly the model that `identity` records, or raise `InputError`.

    Only one of `NAMED_MODELS` is downloaded, so that a model file cannot choose what is fetched.
    """
    model_id = identity.model_id
    directory = _find_local_directory(model_id, identity.revision)
    if directory is None:
        if model_id not in {model.model_id for model in NAMED_MODELS.values()}:
            raise InputError(
                f"The embedding model {model_id} is not in the Hugging Face cache. Download it with "
                f"`hf download {model_id} --revision {identity.revision}`."
            )
        directory = _download_model(model_id, identity.revision, progress)
    model = _load_directory(model_id, directory)
    if model.identity.checksum != identity.checksum:
        raise InputError(
            f"The embedding model {model_id} differs from the one that the classifier was trained with: its "
            f"checksum starts {model.identity.checksum[:12]}, not {identity.checksum[:12]}. Restore it, or "
            "train again."
        )
    return model


def describe_download(name: str) -> str:
    """Return what loading the model `name` would download, as a noun phrase, or "" if nothing."""
    model_id = resolve_model_id(name)
    if _find_local_directory(model_id):
        return ""
    size = f" ({NAMED_MODELS[name].megabytes} MB)" if name in NAMED_MODELS else ""
    return f"{model_id}{size} from huggingface.co"


def is_hub_model_id(name: str) -> bool:
    """Return whether `name` has the form of a Hugging Face id: an owner and a name."""
    return bool(re.fullmatch(r"\w+([.-]\w+)*/\w+([.-]\w+)*", name, re.ASCII))


def resolve_model_id(name: str) -> str:
    """Return the Hugging Face id of a key of `NAMED_MODELS`, and any other `name` unchanged."""
    return NAMED_MODELS[name].model_id if name in NAMED_MODELS else name


def _find_local_directory(model_id: str, revision: str | None = None) -> Path | None:
    """Return the directory that `model_id` is, or its complete snapshot in the cache, without a request."""
    if not is_hub_model_id(model_id):
        return Path(model_id)
    paths = [
        huggingface_hub.try_to_load_from_cache(model_id, name, revision=revision) for name in _MODEL_FILES
    ]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def _download_model(model_id: str, revision: str | None, progress: ProgressCallback) -> Path:
    """Download the model's files into the cache, all at one revision, and return their directory."""

    class CallbackProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, **arguments: Any) -> None:
            super().__init__(**arguments | {"disable": True})

        def update(self, n: int = 1) -> None:
            self.n += n
            progress(f"Downloading {model_id}", min(self.n / self.total, 1) if self.total else None)

        def update_transfer(self, _: object) -> None:
            """Do nothing. Without this method, a Xet download would report to a second bar."""

        set_transfer_postfix_str = tqdm.set_postfix_str

    # tqdm's default lock starts a subprocess, which fails in the app, where stderr has no file descriptor.
    CallbackProgressBar.set_lock(threading.RLock())
    progress(f"Downloading {model_id}", None)
    progress_bar_type = (
        None if progress is ignore_progress else CallbackProgressBar
    )  # None is the Hub's own bar
    try:
        for name in _MODEL_FILES:
            path = huggingface_hub.hf_hub_download(
                model_id, name, revision=revision, tqdm_class=progress_bar_type
            )
            revision = Path(path).parent.name
    # The HTTP client raises `OverflowError` if an HF_HUB_*_TIMEOUT variable is too large for the selector.
    except (OSError, ValueError, OverflowError, HTTPError) as error:
        raise InputError(
            f"Cannot download the embedding model {model_id}: {_describe_download_error(error)}. ",
            OptionReference("embeddings"),
            " also takes a local directory.",
        ) from error
    return Path(path).parent


def _describe_download_error(error: Exception) -> str:
    match error:
        case RemoteEntryNotFoundError():
            return f"it lacks {' or '.join(_MODEL_FILES)}"
        case HfHubHTTPError():
            return f"huggingface.co answered {error.response.status_code}"
        case LocalEntryNotFoundError():
            return "it is not in the cache, and huggingface.co is unreachable or does not serve it"
        case _:
            return str(error).partition("\n")[0].rstrip(".")


def _load_directory(model_id: str, directory: Path) -> EmbeddingModel:
    file_signatures = tuple(get_file_signature(directory / name) for name in _MODEL_FILES)
    try:
        with _LOAD_LOCK:
            return _read_model(model_id, directory, file_signatures)
    except OSError as error:
        raise InputError(
            f"Cannot read the embedding model {model_id}: {format_os_error(error)}. "
            f"It must be a directory with {' and '.join(_MODEL_FILES)}."
        ) from None
    except (ValueError, TypeError, LookupError, SafetensorError) as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f"{model_id} is not a static embedding model in Model2Vec's layout: {cause}."
        ) from None


@lru_cache(maxsize=2)
def _read_model(
    model_id: str, directory: Path, file_signatures: tuple[FileSignature | None, ...]
) -> EmbeddingModel:
    """Read the files in `directory`. `file_signatures` only invalidates the cache when one changes."""
    definition = (directory / _TOKENIZER_FILE).read_bytes()
    with (directory / _TABLE_FILE).open("rb") as file:
        checksum = hashlib.file_digest(file, lambda: hashlib.sha256(definition)).hexdigest()
    table = _read_table(directory / _TABLE_FILE)
    tokenizer = Tokenizer.from_str(definition.decode()).compile()
    if tokenizer.get_vocab_size() > len(table):
        raise ValueError(f"it has {tokenizer.get_vocab_size():,} tokens but {len(table):,} vectors")
    revision = directory.name if is_hub_model_id(model_id) else ""
    identity = EmbeddingIdentity(model_id, revision, checksum)
    return EmbeddingModel(identity, table, tokenizer, _find_ignored_tokens(tokenizer, definition))


def _read_table(path: Path) -> Array:
    """Return a vector for each token. A quantized vocabulary has a `mapping` to rows, and token `weights`."""
    tensors = load_file(path)
    if "embeddings" not in tensors or tensors["embeddings"].ndim != 2:
        raise ValueError(f"{path.name} has no matrix called embeddings")
    table = tensors["embeddings"].astype(np.float32, copy=False)
    if "mapping" in tensors:
        table = table[tensors["mapping"]]
    if "weights" in tensors:
        table = table * tensors["weights"].astype(np.float32)[:, None]
    if not np.isfinite(table.sum()):
        raise ValueError("its vectors are not finite")
    return table


def _find_ignored_tokens(tokenizer: CompiledTokenizer, definition: bytes) -> IntArray:
    options = json.loads(definition)["model"]
    token_ids: list[int | None] = [
        token_id for token_id, token in tokenizer.added_tokens.items() if token.special
    ]
    token_ids += [
        options.get("unk_id"),
        tokenizer.token_to_id(options.get("unk_token") or ""),
        tokenizer.token_to_id("▁"),
    ]
    return np.array([token_id for token_id in token_ids if token_id is not None], np.int32)
