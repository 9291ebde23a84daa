"""The import path by which pickles of version 0.2 restore a `Model`."""

from nbtui.api import deserialize_model

_unpickled = deserialize_model
