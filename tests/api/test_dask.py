"""The manual's Dask script runs as written, on worker processes of this machine."""

import re
import subprocess
import sys
from pathlib import Path

import nbtui
from nbtui.model.nbfile.writer import serialize_classifier
from tests.platforms import needs_dask_cluster

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "scikit-learn.md"


@needs_dask_cluster
def test_dask_script_equals_training_on_full_corpus(reviews):
    rows = reviews.filter(source="rotten_tomatoes").sample(900, seed=0).select("text", "label").sort("label")
    Path("shards").mkdir()
    # The rows are sorted, so the first and the last shard each lack a class.
    for index, shard in enumerate(rows.iter_slices(300)):
        shard.write_csv(f"shards/{index}.csv")
    (script,) = re.findall(r"^```python\n(.*?)^```", MANUAL_PAGE.read_text(encoding="utf-8"), re.M | re.S)
    Path("across.py").write_text(script, encoding="utf-8")

    subprocess.run([sys.executable, "across.py"], check=True)

    merged = nbtui.load("everything.NB")
    full_model = nbtui.train(rows["text"], rows["label"], ngrams=2)
    assert merged.document_count == 900
    assert merged.calibration is not None
    expected = full_model.classifier.with_calibration(merged.calibration)
    assert serialize_classifier(merged.classifier) == serialize_classifier(expected)
