"""Saving and loading .NB files, including damaged ones and those of format 1."""

import pickle
import random
import re
import zlib
from pathlib import Path

import pytest

import nbtui
from nbtui.model.compact import compact_classifier
from nbtui.model.nbfile.header import has_valid_checksum, serialize_trailer
from nbtui.model.nbfile.reader import deserialize_classifier
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from tests.model_files import load_restricted_classifier
from tests.support import (
    MOVIE_REVIEW_LABELS,
    MOVIE_REVIEW_TEXTS,
    TEST_DOCUMENT,
    build_canonical_counts,
    build_test_model,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
)
from tests.training.corpora import KEYWORDS, generate_color_corpus

FORMAT_1_TEXT = (Path(__file__).parents[1] / "stored/0.1/movie-review.NB").read_text(encoding="utf-8")
SPECIAL_LABELS = {"w": 'tab\tand "quote"', "x": "[words]\n[end]", "y": "\x1b[31m\u2028好", "z": "null"}


def find_line_number(text, prefix):
    return next(index + 1 for index, line in enumerate(text.split("\n")) if line.startswith(prefix))


@pytest.fixture
def model_path():
    nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).save("m.NB")
    return Path("m.NB")


@pytest.mark.parametrize("seed", range(40))
def test_save_and_load_round_trip(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, rng.choice([2, 14, 90]))
    rows = [
        (text + rng.choice(["", ' "null" nan # - [end]']), SPECIAL_LABELS[label])
        for text, label in zip(texts, labels, strict=True)
    ]
    settings = generate_random_settings(rng).to_dict()
    model = nbtui.train(*zip(*rows, strict=True), **settings)
    model.save("m.NB")
    loaded = nbtui.load("m.NB")
    assert build_canonical_counts(loaded) == build_canonical_counts(model)
    assert loaded.settings == model.settings
    text = generate_random_text(rng) + " unseen"
    assert load_restricted_classifier(Path("m.NB"), text).classify(text) == model.classify(text)
    assert loaded.classify(text) == model.classify(text)
    rng.shuffle(rows)
    shuffled = nbtui.train(*zip(*rows, strict=True), **settings)
    assert serialize_classifier(loaded.classifier) == Path("m.NB").read_bytes()
    assert serialize_classifier(shuffled.classifier) == Path("m.NB").read_bytes()


def test_model_without_words_round_trips():
    nbtui.train(["", "!"], ["a", "b"]).save("m.NB")
    assert nbtui.load("m.NB").classify("x").tie


def test_file_lists_priors_likelihoods_and_counts(model_path):
    text = model_path.read_text(encoding="utf-8")
    assert '1\t"action"\t3\t11\t0.6\n' in text
    assert "shoot\t0.277778\t0.0625\n" in text
    assert "fun\t1:1\t2:3/2\n" in text


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b"  \n", b"\n"])
def test_load_accepts_changed_whitespace(line_end):
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, ignore=["fun"])
    lines = [line.rstrip() for line in serialize_classifier(model.classifier).split(b"\n")]
    resaved = deserialize_classifier(b"\xef\xbb\xbf" + line_end.join([*lines, b""]))
    assert resaved.classify(TEST_DOCUMENT) == model.classify(TEST_DOCUMENT)


def test_format_1_file_loads_completely():
    """The fixture is never regenerated: every later version must read these bytes."""
    model = nbtui.load(Path(__file__).with_name("format-1.NB")).classifier
    assert model.settings == Settings("binary", 0.5, 2, False, True, True, False, 2, ("the",), token_rules=1)
    assert model.classes == ("bad", 'très "bon"')
    assert model.statistics.class_document_counts.tolist() == [30, 30]
    reference = model.provenance.corpus_reference
    assert (reference.source.name, reference.read_options["label"]) == ("reviews.csv", "label")
    verdict = model.classify("not fun, a joy")
    assert list(verdict.log_joint.values()) == pytest.approx([-31.910671306673887, -29.159829958032844])
    assert (model.statistics.vocabulary_size, verdict.confidence) == (103, pytest.approx(0.7350860006664788))


@pytest.mark.parametrize(("first", "second"), [("0", "0.0"), ("a b", "a  b")])
def test_load_keeps_classes_that_training_would_merge(model_path, first, second):
    model_path.write_text(FORMAT_1_TEXT.replace("action", first).replace("comedy", second))
    model = nbtui.load(model_path)
    class_sizes = model.classifier.statistics.class_document_counts.tolist()
    assert dict(zip(model.classes, class_sizes, strict=True)) == {first: 3, second: 2}
    assert model.classify(TEST_DOCUMENT).probabilities[first] == pytest.approx(5120 / 7307)


def test_load_rejects_every_truncation(model_path):
    data = model_path.read_bytes().rstrip()
    for size in range(len(data)):
        with pytest.raises(nbtui.InputError):
            deserialize_classifier(data[:size])


@pytest.mark.parametrize(
    ("old", "new", "line_prefix", "cause"),
    [
        ("shoot\t4\t3", "shoot\t5\t3", '"action"\t3', "add up to 12"),
        ("shoot\t4\t3", "shoot\t4\t4", "shoot\t", "impossible"),
        ("shoot\t4\t3", "shoot\tfour\t3", "shoot\t", "expected a word"),
        ("0.277778", "0.3", "shoot\t", "likelihood"),
        ("love\t", "fun\t", "fun\t1\t1\t0.111111\t2", "twice"),
        ("alpha = 1.0", "alpha = 2.0", "couple\t", "likelihood"),
        ("alpha = 1.0", "alpha = -1", "[settings]", "alpha must be"),
        ("11\t0.6", "11\t0.5", '"action"\t3', "prior"),
    ],
)
def test_format_1_inconsistency_reports_its_line(old, new, line_prefix, cause):
    text = FORMAT_1_TEXT.replace(old, new)
    line_number = find_line_number(text, line_prefix)
    with pytest.raises(nbtui.InputError, match=f"line {line_number}: .*{cause}"):
        deserialize_classifier(text.encode())


def test_random_corruption_is_rejected_or_harmless(model_path):
    rng = random.Random(0)
    data = model_path.read_bytes()
    rejected_count = 0
    for _ in range(600):
        offset = rng.randrange(len(data))
        inserted_bytes = rng.choice(
            [b"", b"\t", b"\n", b"\xff", b"-", b"9" * 25, b'"', b"[", b"nan", b"\0", b" "]
        )
        try:
            model = deserialize_classifier(
                data[:offset] + inserted_bytes + data[offset + rng.randint(0, 3) :]
            )
        except nbtui.InputError:
            rejected_count += 1
        else:
            assert model.statistics.class_token_counts.tolist() == [11, 9]
    assert rejected_count > 400


def test_newer_format_error_names_the_version(model_path):
    with pytest.raises(nbtui.InputError, match="has format 3"):
        deserialize_classifier(model_path.read_bytes().replace(b"format 2", b"format 3"))


def test_save_replaces_only_a_model_file(model_path):
    Path("notes.NB").write_text("my notes")
    with pytest.raises(nbtui.InputError, match="not an nbtui model"):
        nbtui.load(model_path).save("notes.NB")
    assert Path("notes.NB").read_text(encoding="utf-8") == "my notes"


def test_pickle_round_trip(model_path):
    model = nbtui.load(model_path)
    assert build_canonical_counts(pickle.loads(pickle.dumps(model))) == build_canonical_counts(model)


@pytest.mark.parametrize(
    ("old", "new", "line_prefix", "cause"),
    [
        ("shoot\t1:4/3", "shoot\t1:5/3", '1\t"action"', "add up to 12"),
        ("shoot\t1:4/3", "shoot\t1:4", "shoot\t1:", "impossible"),
        ("shoot\t1:4/3", "shoot\t3:4/3", "shoot\t3:", "expected a term"),
        ("shoot\t1:4/3", "shoot\t1:4/2", "crc32", "checksum"),
        ("0.277778", "0.3", "shoot\t0.3", "does not follow"),
        ("alpha = 1.0", "alpha = 2.0", "couple\t0", "does not follow"),
        ("vocabulary = 7", "vocabulary = 8", "vocabulary = 8", "does not follow"),
        ("11\t0.6", "11\t0.5", '1\t"action"', "prior"),
    ],
)
def test_partial_load_rejects_changes_to_unneeded_rows(model_path, old, new, line_prefix, cause):
    model_path.write_text(text := model_path.read_text(encoding="utf-8").replace(old, new))
    line_number = find_line_number(text, line_prefix)
    with pytest.raises(nbtui.InputError, match=f"line {line_number}: .*{cause}"):
        load_restricted_classifier(model_path, "love")


def test_missing_setting_gets_its_default():
    model = deserialize_classifier(FORMAT_1_TEXT.replace("keep_case = false\n", "").encode())
    assert model.settings == Settings(token_rules=1)


@pytest.mark.parametrize("seed", range(20))
def test_compact_model_predicts_equally_and_omits_masked_words(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng)
    settings = generate_random_settings(rng, min_count=2, ngrams=1, negation=False, ignore=("secret",))
    model = build_test_model([*texts, "hapax secret secret"], [*labels, "w"], settings)
    data = serialize_classifier(compact_classifier(model))
    text = generate_random_text(rng) + " hapax secret"
    assert deserialize_classifier(data).classify(text) == model.classify(text)
    assert b"hapax" not in data
    assert b"secret" not in data


def test_file_size_is_sparse_with_ten_thousand_classes():
    texts = [f"common w{index} w{index // 2}" for index in range(10_000)]
    nbtui.train(texts, range(10_000)).save("m.NB")
    assert Path("m.NB").stat().st_size < 1_000_000
    assert nbtui.load("m.NB").predict(texts[9000:9003]) == ["9000", "9001", "9002"]
    with pytest.raises(nbtui.InputError, match="10,000"):
        nbtui.train([*texts, "one more"], range(10_001))


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"\[taught\]\n", ""),
        (r"\[amounts\]\n", ""),
        (r"\nshares = .*", "\nshares = [NaN, 0.5]"),
        (r"\nshares = .*", "\nshares = [1.0]"),
        (r"\namounts = .*", "\namounts = [[1, 2], [3, 4]]"),
        (r"\nterms = .*", "\nterms = -3"),
        (r"\nterms = .*", "\nterms = 1" + "0" * 400),
        (r"\nsmoothing = .*", "\nsmoothing = 0"),
        (r"\nbias = .*", ""),
        (r"\t2:(\d+)/5000/", r"\t7:\1/5000/"),
        (r"/5000/", "/-5000/"),
        (r"/5000/\d+", "/5000"),
    ],
)
@pytest.mark.parametrize("has_checksum", [False, True])
def test_deserialize_classifier_reports_line_of_corrupt_semi_supervised_section(
    pattern, replacement, has_checksum
):
    texts, _ = generate_color_corpus(300)
    model = nbtui.train(texts, keywords=KEYWORDS, learn_unlabelled=True)
    serialized = serialize_classifier(model.classifier).decode()
    data = re.sub(pattern, replacement, serialized, count=1).encode()
    if has_checksum:
        body = data[: data.rindex(b"\n[checksum]")]
        data = body + serialize_trailer(zlib.crc32(body))
        assert has_valid_checksum(data)
    with pytest.raises(nbtui.InputError, match=r"damaged at line \d"):
        deserialize_classifier(data)
