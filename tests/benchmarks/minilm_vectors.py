"""python minilm_vectors.py OUTPUT.npy < TEXTS.json: embed texts with all-MiniLM-L6-v2, in its ONNX form.

It imports nothing of nbtui, so that it can run in a separate environment that has onnxruntime, tokenizers and
huggingface-hub.
"""

import json
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL_ID = "Xenova/all-MiniLM-L6-v2"
MAX_TOKEN_COUNT = 256
BATCH_SIZE = 32


def embed_texts(texts):
    """Return the mean-pooled vector of each text, at unit length."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL_ID, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_ID, "tokenizer.json")).compile()
    order = np.argsort([len(text) for text in texts])
    vectors = np.zeros((len(texts), 384), np.float32)
    for indices in np.split(order, range(BATCH_SIZE, len(texts), BATCH_SIZE)):
        encodings = tokenizer.encode_batch(
            [texts[index] for index in indices], padding=Padding(), truncation=Truncation(MAX_TOKEN_COUNT)
        )
        token_ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": token_ids, "attention_mask": mask, "token_type_ids": 0 * mask}
        vectors[indices] = (session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    np.save(sys.argv[1], embed_texts(json.load(sys.stdin)))
