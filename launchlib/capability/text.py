"""Text and counts, as a terminal shows them."""


def one_line(text: str) -> str:
    """`text` with its line breaks as spaces and its control characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
