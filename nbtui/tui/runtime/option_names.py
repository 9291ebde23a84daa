"""Format references to options as the names of the fields that set them."""

from nbtui.core.errors import OptionReference, UserMessage

# Any other field has the name of its option.
_FIELD_LABELS = {
    "alpha": "Smoothing α",
    "ignore": "Stop words",
    "learn_unlabelled": "Semi-supervised",
    "label_from_file": "Label from",
    "multi_label": "Multi-label",
    "label_separator": "Split at",
    "header": "Header row",
    "member": "File inside",
}
FILE_NAME_CHOICE = "the file's name"


def get_field_label(option: str) -> str:
    return _FIELD_LABELS.get(option, option.replace("_", " ").capitalize())


def format_option_as_field(option: OptionReference) -> str:
    """Format `option` as “Label”, “Quote: none” or “Header row: no”."""
    name = get_field_label(option.name)
    value = option.value
    if option.is_repeated:
        return f"list several in “{name}”"
    if option.name == "header_rows":
        return f"“{get_field_label('header')}: {value} rows”"
    if isinstance(value, bool):
        true_caption = FILE_NAME_CHOICE if option.name == "label_from_file" else "yes"
        value = true_caption if value else "no"
    return f"“{name}”" if value is None else f"“{name}: {value}”"


def format_app_message(message: str) -> str:
    """Return `message` with each option reference formatted as a field."""
    return UserMessage(message).format_with(format_option_as_field)
