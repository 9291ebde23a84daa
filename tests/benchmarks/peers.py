"""The benchmarked tasks in other tools, each as a process: python peers.py TOOL TASK [ARGUMENT...].

The tools `sklearn` and `lenlp` each vectorize for scikit-learn's MultinomialNB. Imports are lazy, so that the
time of a task includes only the libraries that it uses.
"""

import pickle
import sys
from pathlib import Path

lazy import fasttext
lazy import pandas as pd
lazy from lenlp.sparse import CountVectorizer as LenlpCountVectorizer
lazy from sklearn.feature_extraction.text import CountVectorizer
lazy from sklearn.model_selection import GridSearchCV
lazy from sklearn.naive_bayes import MultinomialNB
lazy from vowpalwabbit import Workspace


def train_model(tool, path, max_ngram_size="1", model_name="timed"):
    vectorizer, counts, labels = _vectorize_csv(tool, path, int(max_ngram_size))
    with Path(f"{tool}-{model_name}.pickle").open("wb") as file:
        pickle.dump((vectorizer, MultinomialNB().fit(counts, labels)), file, pickle.HIGHEST_PROTOCOL)


def search_alpha(tool, path, process_count):
    _, counts, labels = _vectorize_csv(tool, path, max_ngram_size=1)
    search = GridSearchCV(
        MultinomialNB(), {"alpha": [0.01, 0.1, 1, 10, 100]}, cv=5, n_jobs=int(process_count)
    )
    print(search.fit(counts, labels).best_params_)


def load_unigram_model(tool):
    """Return the vectorizer and the classifier that `train_model` saved under the name `unigrams`."""
    with Path(f"{tool}-unigrams.pickle").open("rb") as file:
        return pickle.load(file)


def classify_texts(tool, *texts):
    """Print the label of each of `texts`, or of each line of standard input if there are none."""
    vectorizer, model = load_unigram_model(tool)
    counts = vectorizer.transform(list(texts) or sys.stdin.read().split("\n")[:-1])
    print("\n".join(model.predict(counts)))


def train_on_tokens(tool, path):
    """Train `fasttext` or `vowpalwabbit` on a tokenized file in that tool's format."""
    if tool == "fasttext":
        fasttext.train_supervised(path, thread=2, verbose=0).save_model("peer.bin")
    else:
        Workspace(f"--data {path} --loss_function logistic --final_regressor peer.vw --quiet").finish()


def _vectorize_csv(tool, path, max_ngram_size):
    """Return the fitted vectorizer, the document-term matrix and the labels."""
    # scikit-learn imports pandas anyway, so pandas reads a CSV file sooner than csv, polars or pyarrow.
    table = pd.read_csv(path, dtype=str, na_filter=False)
    vectorizer_type = LenlpCountVectorizer if tool == "lenlp" else CountVectorizer
    vectorizer = vectorizer_type(ngram_range=(1, max_ngram_size))
    counts = vectorizer.fit_transform(table["text"].tolist())
    # scikit-learn sorts and compares fixed-width strings faster than Python strings.
    return vectorizer, counts, table["label"].to_numpy(str)


TASKS = {
    "train": train_model,
    "search": search_alpha,
    "classify": classify_texts,
    "train-on-tokens": train_on_tokens,
}

if __name__ == "__main__":
    tool, task, *arguments = sys.argv[1:]
    TASKS[task](tool, *arguments)
