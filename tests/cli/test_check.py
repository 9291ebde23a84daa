"""`classify --check`. The wrong answers were calculated by hand from the movie-review example's counts."""

from pathlib import Path

import polars as pl
import pytest

from tests.support import TEST_DOCUMENT, run_cli, run_cli_json, run_cli_subprocess


@pytest.fixture(autouse=True)
def movie_review_model(isolated_directories):
    run_cli("train", "example:movie-review")


def run_check(answer, *options, text=TEST_DOCUMENT):
    return run_cli_json("classify", text, "--check", answer, *options)[0]["check"]


@pytest.mark.parametrize(
    ("answer", "label", "quantity"),
    [
        *(
            (answer, "action", "posterior")
            for answer in ("70.07%", "70 %", "0.7", ".7007", "70,07%", "70.07")
        ),
        ("5120/7307", "action", "posterior"),
        ("Comedy = 29.93%", "comedy", "posterior"),
        *(
            (answer, "action", "joint")
            for answer in ("1/5832", "90/524880", "0.00017", "1.715e-4", "1.7×10^-4")
        ),
        *(
            (answer, "action", "joint")
            for answer in (
                "3/5*3/18*1/18*5/18*2/18",
                "2/18 x 5/18 · 3/5 × (1/18)(3/18)",
                "3/5 * (2+1)/(11+1·7) * [1/18 * 5/18] * 2/18",
                "3/5 × 30 × (1/18)⁴",
                "18 * 18**-4",
                "0.6*0.17*0.06*0.28*0.11",
            )
        ),
        ("1.715e-4/(1.715e-4+7.324e-5)", "action", "posterior"),
        ("-0.511-1.792-2.890-1.281-2.197", "action", "log"),
        ("3/40,960", "comedy", "joint"),
        ("action=-8.671", "action", "log"),
        ("−9.52", "comedy", "log"),
    ],
)
def test_check_accepts_correct_answers(answer, label, quantity):
    assert run_check(answer) == {"right": True, "label": label, "quantity": quantity, "slips": []}


@pytest.mark.parametrize("answer", ["70.08%", "0.700", "1/5833", "1.710e-4", "1e99999"])
def test_check_reports_no_mistake_for_unexplained_answers(answer):
    assert run_check(answer) == {"right": False, "label": None, "quantity": None, "slips": []}
    assert "None of the usual mistakes" in run_cli("classify", TEST_DOCUMENT, "--check", answer).stdout


@pytest.mark.parametrize(
    ("text", "answer", "mistake"),
    [
        (TEST_DOCUMENT, f"{3 * 30}/{5 * 11**4}", "V left out of the denominator"),
        (TEST_DOCUMENT, f"action={3 * 30}/{5 * 17**4}", "V counted per class"),
        (TEST_DOCUMENT, "67.54%", "smoothed priors"),
        (TEST_DOCUMENT, f"30/{18**4}", "the prior left out"),
        (TEST_DOCUMENT, f"15/{18**4}", "equal priors"),
        (TEST_DOCUMENT, f"{11 * 30}/{20 * 18**4}", "priors from tokens"),
        (TEST_DOCUMENT, "action=0", "no smoothing"),
        ("fast shoot", "3/5*2/11*4/11", "no smoothing"),
        (TEST_DOCUMENT, f"{3 * 30}/{5 * 31**4}", "V counted with repeats"),
        (TEST_DOCUMENT, f"{3 * 30}/{5 * 10**4}", "documents in place of tokens"),
        (TEST_DOCUMENT, f"action={3 * 30}/{5 * 27**4}", "the tokens of all classes"),
        (TEST_DOCUMENT, f"{3 * 30}/{5 * 16**4}", "the other class's tokens"),
        (TEST_DOCUMENT, "comedy=70.07%", "the classes mixed up"),
        ("fast shoot shoot", f"{3 * 3 * 5}/{5 * 18**2}", "repeats counted once"),
        (TEST_DOCUMENT, f"{3 * 3 * 1 * 4 * 2}/{5 * 17**4}", "repeats counted once"),
        (TEST_DOCUMENT + " zebra", f"1/{5832 * 18}", "unknown words counted"),
        (TEST_DOCUMENT + " zebra", "68.26%", "unknown words counted"),
        (TEST_DOCUMENT + " zebra yak", f"{3 * 30}/{5 * 20**6}", "unknown words counted"),
        (TEST_DOCUMENT, "-12.510", "another log base"),
        (TEST_DOCUMENT, "-3.766", "another log base"),
    ],
)
def test_check_identifies_each_mistake(text, answer, mistake):
    check = run_check(answer, text=text)
    assert (check["right"], check["slips"]) == (False, [mistake])
    assert f"with {mistake}" in " ".join(run_cli("classify", text, "--check", answer).stdout.split())


def test_check_lists_every_mistake_that_matches():
    assert run_check(f"comedy={2 * 12}/{5 * 14**4}")["slips"] == [
        "V counted per class",
        "repeats counted once",
    ]


@pytest.mark.parametrize(
    ("text", "answer", "expected_message"),
    [
        (TEST_DOCUMENT, "2/18*4/18*1/18*3/18*3/5", "Your factor 4/18 should be P(shoot | action) = 5/18."),
        (TEST_DOCUMENT, "2/5*2/16*3/16*1/16*5/16", "Your factor 5/16 should be P(fly | comedy) = 2/16."),
        (TEST_DOCUMENT, "3/18*1/18*5/18*2/18", "Missing from your product: P(action) = 3/5."),
        (TEST_DOCUMENT, "0.6*0.17*0.06*0.29*0.11", "Your factor 0.29 should be P(shoot | action) = 5/18."),
        ("couple", "action=0.6*0.0", "Your factor 0.0 should be P(couple | action) = 1/18."),
        ("couple", "action=0.5*0.06", "Your factor 0.5 should be P(action) = 3/5."),
        ("fast fast", "3/5*(3/18)^3", "Not among the model's factors: 3/18."),
    ],
)
def test_check_identifies_wrong_factor(text, answer, expected_message):
    assert not run_check(answer, text=text)["right"]
    assert expected_message in " ".join(run_cli("classify", text, "--check", answer).stdout.split())


def test_check_follows_priors_and_log_base_options():
    assert run_check("67.54%", "--priors", "smoothed")["right"]
    assert run_check("-12.510", "--log-base", 2)["right"]
    assert run_check("-8.671", "--log-base", 2)["slips"] == ["another log base"]


def test_check_handles_joint_that_underflows_float():
    assert run_check("action=7.0e-779", text="fast " * 1000)["right"] is False
    assert run_check("action=4.2e-779", text="fast " * 1000)["quantity"] == "joint"


@pytest.mark.parametrize(
    ("answer", "expected_message"),
    [
        ("", "not a number"),
        ("nan", "not a number"),
        ("1/0", "not a"),
        ("x=1", "'x' is not a class"),
        ("9^9^9^9", "not a"),
        ("0^-1", "not a"),
        ("2*(3", "not a"),
        ("len('a')", "not a"),
        ("(" * 250 + "1" + ")" * 250, "not a"),
        ("1*" * 400 + "1", "up to 600"),
    ],
)
def test_check_rejects_invalid_answers(answer, expected_message):
    result = run_cli("classify", TEST_DOCUMENT, "--check", answer)
    assert (result.exit_code, result.stdout) == (1, "")
    assert expected_message in result.stderr


@pytest.mark.parametrize(("log_base", "expected_log"), [("e", -8.671), ("2", -12.510), ("10", -3.766)])
def test_log_base_applies_to_every_output_format(log_base, expected_log):
    arguments = ["classify", "--log-base", log_base]
    for output_options in ([], ["--scores"], ["--explain"], ["--export", "html"]):
        assert f"{expected_log:.3f}" in run_cli(*arguments, TEST_DOCUMENT, *output_options).stdout
    (record,) = run_cli_json(*arguments, TEST_DOCUMENT, "--explain")
    Path("new.csv").write_text("text\nfast couple shoot fly\n")
    run_cli(*arguments, "--scores", "--input", "new.csv", "-o", "out.csv")
    assert [
        record["log_joint"]["action"],
        sum(line["log"]["action"] for line in record["working"]),
        pl.read_csv("out.csv")["score_action"][0],
        float(run_cli_subprocess(*arguments, "--scores", stdin=TEST_DOCUMENT.encode()).stdout.split()[-2]),
    ] == pytest.approx([expected_log] * 4, abs=5e-4)
