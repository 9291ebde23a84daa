"""The options of topic discovery in a command or a Python call."""

from dataclasses import dataclass
from typing import Any

from nbtui.core.options import DeclaredOptions, IntegerType, OptionType, declare_option
from nbtui.text.embedding_model import EmbeddingModelType

MAX_TOPIC_COUNT = 500


class _TopicCountType(OptionType[int | None]):
    """A number of topics, or None to select one."""

    metavar = "N"
    _integer_type = IntegerType(1, MAX_TOPIC_COUNT)

    def validate_value(self, value: Any) -> int | None:
        return None if value is None else self._integer_type.validate_value(value)

    def parse_text(self, text: str) -> object:
        return self._integer_type.parse_text(text)

    def format_value(self, value: int | None) -> str:
        return "automatic" if value is None else str(value)


@dataclass(frozen=True)
class TopicOptions(DeclaredOptions):
    """The arguments of `find_topics` that a user can set."""

    count: int | None = declare_option(_TopicCountType(), None, "How many topics to find.")
    embeddings: str = declare_option(
        EmbeddingModelType(),
        "",
        "Group by meaning too, with pretrained word vectors: english (downloads 31 MB once), multilingual "
        "(531 MB), a Hugging Face id or a directory.",
    )
    seed: int = declare_option(IntegerType(0), 0, "The same seed gives the same topics.")
