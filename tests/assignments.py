"""Assignments with prose around their labelled lines, and ordinary texts that resemble them."""

import textwrap

DOCUMENTS = [
    ("fun,couple,love,love", "comedy"),
    ("fast,furious,shoot", "action"),
    ("couple,y,fast,fun,fun", "comedy"),
    ("furious,shoot,shoot,fun", "action"),
    ("y,fast,shoot,love", "action"),
]
TEST_DOCUMENT = "fast, couple, shoot, y"
_INTRODUCTION = [
    "1. HOMEWORK 2 - SORTING FILMS BY GENRE",
    "i). Write a Naive Bayes program that counts the words of each class. Hint: add one to each of the "
    "word counts, and leave the counts of the classes as they are.",
    "ii) Estimate the model from the five short reviews that follow, and keep it in a file named films.NB",
]
_QUESTION = f"iii) Try your model on this new document: {{{TEST_DOCUMENT}}}. Give both probabilities."
_APPENDIX = [
    "Bag of words - {fly, fast, shoot, fun, furious, couple, love }",
    "Note: the outline below may help.",
    "procedure FIT(D, C) for each class c in C prior[c] = size of c / size of D for each word w in V "
    "weight[w,c] = (count(w,c) + 1) / (total(c) + size of V) return prior, weight procedure PREDICT(d) "
    "for each class c in C score[c] = log prior[c] for each word w in d add log weight[w,c] return best c",
]


def build_assignment(
    row_template="{letter}) {text} - {label}(Label)",
    *,
    documents=DOCUMENTS,
    question=_QUESTION,
    inserted_paragraph=None,
    separator="\n\n",
    width=1000,
):
    """Return an assignment whose paragraphs are joined by `separator`, with the prose wrapped at `width`.

    Each of `documents` is formatted with `row_template`. `inserted_paragraph` follows the second row.
    """

    def wrap_prose(paragraphs):
        return ["\n".join(textwrap.fill(line, width) for line in text.split("\n")) for text in paragraphs]

    numerals = ["i", "ii", "iii", "iv", "v", "vi"]
    rows = [
        row_template.format(
            number=index + 1, letter="abcdef"[index], roman=numerals[index], text=text, label=label
        )
        for index, (text, label) in enumerate(documents)
    ]
    if inserted_paragraph:
        rows.insert(2, inserted_paragraph)
    return separator.join([*wrap_prose(_INTRODUCTION), *rows, *wrap_prose([question, *_APPENDIX])])


ASSIGNMENT = build_assignment()

_OPENING = "I went in with low hopes, and came out grinning. The chase is fast, and the couple are fun."
_CLOSING = "It is a first class night out, though the last act will test your patience. Go and see it."
LONG_REVIEWS = {
    "paragraphs": "\n\n".join([_OPENING, _CLOSING] * 2),
    "wrapped": textwrap.fill(" ".join([_OPENING, _CLOSING] * 3), 60),
    "bullets": f"{_OPENING}\n\n- fast cars\n- fun couple\n- fast cutting\n- fun songs\n\n{_CLOSING}",
    "ratings": f"{_OPENING}\n- Cast - great\n- Plot - weak\n- Music - great\n- Pace - weak\n{_CLOSING}",
    "pros and cons": f"{_OPENING}\nPros:\n- fast cars\n- fun couple\nCons:\n- too long\n- loud\n{_CLOSING}",
    "only pros and cons": "Pros:\n- fast cars\n- fun couple\nCons:\n- too long\n- loud",
}
