"""Cluster with BERTopic, in an interpreter that has it. See `topics.benchmark_peer`.

Standard input is a JSON list of objects with `texts`, `vectors` and `count`. For each, one line is printed:
the clusters of BERTopic's default HDBSCAN reduced to `count`, and those of k-means in its place.
"""

import json
import sys

import numpy as np
from bertopic import BERTopic
from sklearn.cluster import KMeans
from umap import UMAP

for corpus in json.load(sys.stdin):
    vectors = np.array(corpus["vectors"], np.float32)
    count = corpus["count"]
    clusterings = []
    # The outliers count as one of `nr_topics`. The UMAP arguments are BERTopic's own, with a seed.
    for options in ({"nr_topics": count + 1}, {"hdbscan_model": KMeans(count, random_state=0)}):
        reducer = UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", random_state=0)
        topics, _ = BERTopic(umap_model=reducer, **options).fit_transform(corpus["texts"], vectors)
        clusterings.append(list(map(int, topics)))
    print(json.dumps(clusterings), flush=True)
