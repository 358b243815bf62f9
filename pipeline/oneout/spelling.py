"""Names as people type them in a study."""


def spelled(name: str) -> str:
    """A name with its letter case, hyphens and spaces forgiven."""
    return "_".join(name.lower().replace("-", " ").split())


def is_reference(text: object) -> bool:
    """Whether this names a user's Python, as "file.py:name" or "package.module:name"."""
    return isinstance(text, str) and ":" in text


def printable(text: str) -> str:
    """A user's text with its control characters escaped, so that a terminal shows them and obeys none."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
