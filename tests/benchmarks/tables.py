"""Print benchmark results as Markdown tables, one row at a time."""


def print_header(*columns, title=None):
    """Start a table in which every column but the first is right-aligned."""
    if title:
        print(f"\n{title}")
    print()
    print_row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1), flush=True)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def format_percentages(fractions):
    return [f"{100 * fraction:.1f}" for fraction in fractions]
