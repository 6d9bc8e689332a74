"""The exceptions that graphrec raises. Each message gives the cause and the remedy.

A message that names a command-line option is a t-string, such as `t"--min-rating must be a number; got {value!r}."`.
Python callers see each option in its literal parts as a keyword. Interpolated values and plain `str` messages are
never rewritten. An interpolated t-string is spliced in, so a message can be built from fragments.
"""

import re
from collections.abc import Iterable, Iterator
from string.templatelib import Template, convert
lazy from difflib import get_close_matches

type Message = str | Template

_PLACEHOLDER = "\0"  # for an interpolated value
_OPTION_VALUES = "none|live|scipy|stored|neighbors|app|random|kfold|time|last|next"
_OPTION_VALUES += "|edges|lists|baskets|matrix|whole|text|space|tab|skip|(?<=-col )[0-9]+"
# A whole command in backticks matches first, so that its options are kept.
_OPTION = rf"`[^`]*`|(?<!\S)(?P<option>--[a-z]+(?:-[a-z]+)*|-[km])(?![\w/-]|\.\w)(?: (?P<value>{_OPTION_VALUES})\b)?"
_FLAGS = ("again", "allow_shrink", "check", "clear_rules", "force", "header", "items_header", "replace", "table")
_KEYWORDS = {"m": "method", "no_header": "header=False", "no_items_header": "items_header=False"} | {
    flag: f"{flag}=True" for flag in _FLAGS
}


def _flatten_message(message: Message) -> Iterator[tuple[str, bool]]:
    """Yield each part of `message` as text, and whether it is a literal part of a t-string."""
    if not isinstance(message, Template):
        yield str(message), False
        return
    for part in message:
        if isinstance(part, str):
            yield part, True
        elif isinstance(part.value, Template):
            yield from _flatten_message(part.value)
        else:
            yield format(convert(part.value, part.conversion), part.format_spec), False


def _format_keyword(match: re.Match[str]) -> str:
    if match["option"] is None:
        return match[0]
    name = match["option"].lstrip("-").replace("-", "_")
    keyword = _KEYWORDS.get(name, name)
    return f"`{keyword}={match['value']!r}`" if match["value"] else f"`{keyword}`"


def render_message(message: Message, as_keywords: bool = False) -> str:
    """Return `message` as text. With `as_keywords`, its command-line options become Python keywords."""
    parts = list(_flatten_message(message))
    if not as_keywords:
        return "".join(text for text, _ in parts)
    values = (text for text, is_literal in parts if not is_literal)
    literals = "".join(text if is_literal else _PLACEHOLDER for text, is_literal in parts)
    return re.sub(_PLACEHOLDER, lambda _: next(values), re.sub(_OPTION, _format_keyword, literals))


def join_messages(separator: str, messages: Iterable[Message]) -> Template:
    """Return `messages` as one t-string, with `separator` between them."""
    return sum((Template(separator if index else "") + t"{message}" for index, message in enumerate(messages)), t"")


class GraphrecError(Exception):
    """The root of all of graphrec's exceptions. Its text gives the cause and the remedy.

    `graphrec.errors` has the subclasses: `InputError` (a file, option or argument cannot be used), its subclass
    `UnknownIdError`, `ServerError` (Neo4j cannot be reached, or refused) and `GraphStateError` (the graph is not ready
    for the request).

    Example:
        >>> try:
        ...     graphrec.read("absent.csv")
        ... except graphrec.GraphrecError as error:
        ...     print(error)
        absent.csv does not exist. Give a data file.
    """

    @property
    def template(self) -> Message:
        """The message as it was raised, to embed in another t-string."""
        return self.args[0] if len(self.args) == 1 else super().__str__()

    @property
    def message(self) -> str:
        """The text as the command line prints it, with options in place of keywords."""
        return render_message(self.template)

    def __str__(self) -> str:
        return render_message(self.template, as_keywords=True)


class InputError(GraphrecError, ValueError):
    """A file, option or argument cannot be used as given."""


class UnknownIdError(InputError):
    """A user or an item is not in the graph."""


class ServerError(GraphrecError):
    """Neo4j cannot be started or reached, or refused a request."""


class GraphStateError(GraphrecError):
    """The graph is not in a state that allows the request."""


def format_option(keyword: str) -> Template:
    """Return the command-line option for the Python `keyword`, as a fragment of a message."""
    return Template("-k" if keyword == "k" else "--" + keyword.replace("_", "-"))


def refuse_options(reason: Message, **options: object) -> None:
    """Raise `InputError` if any of `options` is not None, since it would have no effect."""
    if names := [format_option(name) for name, value in options.items() if value is not None]:
        raise InputError(t"{reason}, so leave out {join_messages(' and ', names)}.")


def suggest_closest_match(name: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, after a space; or "" if none is close."""
    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(str(name), list(choices), n=1))


def build_unknown_name_error(kind: Message, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not one of `choices`."""
    names = list(choices)
    return InputError(
        t"Unknown {kind} {name!r}.{suggest_closest_match(name, names)} Choose from: {', '.join(names) or '(none)'}."
    )
