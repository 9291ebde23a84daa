"""The embedding model's loader, and the vectors of words and documents."""

import threading
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from nbtui.core.errors import InputError
from nbtui.features.dataset import Dataset
from nbtui.features.embeddings import get_embedder
from nbtui.model.settings import Settings
from nbtui.text.embedding_model import describe_download, load_embedding_model, load_recorded_model
from nbtui.text.tokenizer import Tokenizer
from tests.embedding_models import write_embedding_model


@pytest.fixture
def model(tmp_path):
    return load_embedding_model(write_embedding_model(tmp_path / "tiny"))


@pytest.fixture
def requested_files(tmp_path, monkeypatch):
    """Replace the Hub by one that serves the tiny model into an empty cache, and list its requests."""
    cache = tmp_path / "cache"
    requests = []

    def download_file(model_id, name, revision, tqdm_class):
        requests.append((model_id, name, revision))
        repository = cache / f"models--{model_id.replace('/', '--')}"
        directory = write_embedding_model(repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text("a" * 40)
        with tqdm_class(total=10, initial=0) as progress_bar:
            progress_bar.update(5)
            # A multiprocessing lock cannot be created in the app, whose stderr has no file descriptor.
            assert isinstance(progress_bar.get_lock(), type(threading.RLock()))
        return str(Path(directory, name))

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return requests


def get_token_vector(model, token):
    return model.table[model.tokenizer.token_to_id(token)]


def embed_texts(model, texts, settings):
    dataset = Dataset.from_texts(Tokenizer(settings), texts, np.zeros(len(texts), np.int32), ["a"])
    return get_embedder(model, settings).embed_dataset(dataset)


def test_word_vector_sums_tokens_without_unknown_token(model):
    vectors = get_embedder(model, Settings()).embed_words(["goals", "zebra", "NOT_goal"])
    goal = get_token_vector(model, "goal")
    np.testing.assert_allclose(vectors, [goal + get_token_vector(model, "##s"), 0 * goal, goal], atol=1e-6)


@pytest.mark.parametrize("settings", [Settings(), Settings(ngrams=2, subwords=True, negation=True)])
def test_document_vector_is_normalized_sum_of_words(model, settings):
    vectors = embed_texts(model, ["Goal, not goal soup", "zebra", ""], settings)
    total = 2 * get_token_vector(model, "goal") + get_token_vector(model, "soup")
    np.testing.assert_allclose(vectors[0], total / np.linalg.norm(total), atol=1e-6)
    assert not vectors[1:].any()


def test_stop_word_has_no_vector(model):
    vectors = embed_texts(model, ["goal soup", "goal"], Settings(ignore=("soup",)))
    assert (vectors[0] == vectors[1]).all()


def test_document_is_embedded_once(model, monkeypatch):
    dataset = Dataset.from_texts(Tokenizer(Settings()), ["goal", "soup"], np.zeros(2, np.int32), ["a"])
    embedder = get_embedder(model, Settings())
    vectors = embedder.embed_dataset(dataset)
    monkeypatch.setattr(embedder, "embed_matrix", None)
    assert (embedder.embed_dataset(dataset.select_rows(np.array([1]))) == vectors[1:]).all()


def test_quantized_vocabulary_is_expanded(model, tmp_path):
    directory = write_embedding_model(tmp_path / "quantized")
    table = model.table
    mapping = np.arange(len(table))[::-1].copy()
    tensors = {"embeddings": table[::-1] / 2, "mapping": mapping, "weights": np.full(len(table), 2.0)}
    save_file(tensors, Path(directory, "model.safetensors"))
    assert (load_embedding_model(directory).table == table).all()


def test_named_model_is_downloaded_once_with_progress(requested_files):
    assert describe_download("english") == "minishlab/potion-base-8M (31 MB) from huggingface.co"
    fractions = []
    model = load_embedding_model("english", lambda _, fraction: fractions.append(fraction))
    assert [revision for _, _, revision in requested_files] == [None, "a" * 40]
    assert 0.5 in fractions
    assert model.identity.revision == "a" * 40
    assert load_embedding_model("english") is load_recorded_model(model.identity) is model
    assert len(requested_files) == 2
    assert describe_download("english") == ""


def test_recorded_model_of_another_publisher_is_not_downloaded(model, requested_files):
    with pytest.raises(InputError, match="hf download someone/vectors --revision b"):
        load_recorded_model(replace(model.identity, model_id="someone/vectors", revision="b" * 40))
    assert not requested_files


@pytest.mark.parametrize("error", [OSError("No space left on device"), OverflowError("timeout is too large")])
def test_failed_download_is_reported(requested_files, monkeypatch, error):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(InputError, match=f"Cannot download .*: {error}"):
        load_embedding_model("english")


def test_changed_model_is_rejected(model, tmp_path):
    write_embedding_model(tmp_path / "other", seed=1)
    with pytest.raises(InputError, match="differs from the one"):
        load_recorded_model(replace(model.identity, model_id=str(tmp_path / "other")))


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_missing_or_damaged_file_is_reported(tmp_path, name):
    directory = write_embedding_model(tmp_path)
    (tmp_path / name).write_bytes(b"damaged")
    with pytest.raises(InputError, match="not a static embedding model"):
        load_embedding_model(directory)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match="Cannot read the embedding model"):
        load_embedding_model(directory)


def test_table_with_too_few_rows_is_rejected(tmp_path):
    directory = write_embedding_model(tmp_path)
    table = load_file(tmp_path / "model.safetensors")["embeddings"][:3].copy()
    save_file({"embeddings": table}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="but 3 vectors"):
        load_embedding_model(directory)
