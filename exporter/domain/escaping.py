"""Makes text from events safe to print."""


def escape_control_characters(value: object) -> str:
    """Escapes non-printable characters, which could move the cursor, start a line or hide other text."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
