"""Models from a table of words by classes."""

import math
import pickle
from pathlib import Path

import pytest

import nbtui
from tests.support import run_cli, run_cli_json

COUNTS = "word,normal,spam\ndear,8,2\nfriend,5,1\nlunch,3,0\nmoney,1,4\n"
LIKELIHOODS = (
    "word,pos,neg\nI,0.09,0.16\nalways,0.07,0.06\nlike,0.29,0.06\nforeign,0.04,0.15\nfilms,0.08,0.11\n"
)
QUERY = "I always like foreign films"


def write_table(content):
    Path("table.csv").write_text(content)
    return "table.csv"


def format_joint_probabilities(log_joint):
    return {label: f"{math.exp(score):.3e}" for label, score in log_joint.items()}


def test_count_table_with_explicit_priors():
    run_cli_json("train", write_table(COUNTS), "--alpha", 0, "--priors", "normal=8/12,spam=4/12")
    (verdict,) = run_cli_json("classify", "dear friend")
    assert format_joint_probabilities(verdict["log_joint"]) == {"normal": "9.227e-02", "spam": "1.361e-02"}


def test_likelihoods_are_used_unchanged():
    run_cli_json("train", write_table(LIKELIHOODS), "-o", "m.NB")
    model = nbtui.load("table.csv")
    models = [model, nbtui.load("m.NB"), pickle.loads(pickle.dumps(model))]
    log_joints = [
        verdict.log_joint
        for loaded in models
        for verdict in (loaded.classify(QUERY), *loaded.classify_all([QUERY]))
    ]
    log_joints.append(run_cli_json("classify", "-m", "m.NB", QUERY)[0]["log_joint"])
    assert all(
        format_joint_probabilities(scores) == {"pos": "2.923e-06", "neg": "4.752e-06"}
        for scores in log_joints
    )


def test_classify_command_accepts_a_table_as_model():
    (verdict,) = run_cli_json("classify", "-m", write_table(LIKELIHOODS), QUERY)
    assert format_joint_probabilities(verdict["log_joint"]) == {"pos": "2.923e-06", "neg": "4.752e-06"}


def test_zero_count_row_stays_in_vocabulary():
    nbtui.load(write_table(COUNTS + "tea,0,0\n"), unknown_word=True).save("m.NB")
    verdict = nbtui.load("m.NB").classify("tea zebra")
    assert verdict.log_joint["spam"] == pytest.approx(math.log(1 / 2 / (7 + 6) ** 2))


def test_zero_likelihood_rules_out_the_class():
    verdict = nbtui.load(write_table(LIKELIHOODS + "dull,0,0.2\n")).classify("like like dull")
    assert verdict.probabilities == {"neg": 1, "pos": 0}


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (COUNTS, ["--variant", "bernoulli"], "--variant bernoulli needs documents"),
        (COUNTS, ["--variant", "binary"], "--variant binary needs documents"),
        (COUNTS, ["--priors", "smoothed"], "--priors smoothed needs documents"),
        (COUNTS + "Dear,1,1\n", [], "twice"),
        (COUNTS + "e-mail,1,1\n", [], "not one word"),
        (LIKELIHOODS, ["--alpha", 2], "--alpha needs counts"),
        (LIKELIHOODS, ["--unknown-word"], "--unknown-word needs counts"),
    ],
)
def test_unsupported_settings_and_words_are_rejected(content, flags, cause):
    result = run_cli("train", write_table(content), *flags)
    assert result.exit_code and cause in " ".join(result.stderr.split())


def test_merge_rejects_a_table():
    with pytest.raises(nbtui.InputError, match="no documents to add up"):
        nbtui.merge([nbtui.load(write_table(LIKELIHOODS))] * 2)


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("title", ["Word counts", "Table 1: Counts, by class", "Counts, by class, raw"])
def test_title_line_is_ignored(title, separator):
    Path("plain.txt").write_text(COUNTS)
    Path("titled.txt").write_text(f"{title}\n{COUNTS.replace(',', separator)}")
    titled = run_cli_json("classify", "dear money", "-m", "titled.txt")
    plain = run_cli_json("classify", "dear money", "-m", "plain.txt")
    assert titled == plain
