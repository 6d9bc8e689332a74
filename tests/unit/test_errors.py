"""A message names options on the command line, and keywords in Python."""

import pickle

import pytest

from graphrec.errors import InputError

USER_TEXT = "a --user-col"
FRAGMENT = t"--where"


@pytest.mark.parametrize(
    ("template", "on_command_line", "in_python"),
    [
        (t"Pass --encoding, it's -k.", "Pass --encoding, it's -k.", "Pass `encoding`, it's `k`."),
        (t"Pass --time-col none.", "Pass --time-col none.", "Pass `time_col='none'`."),
        (t"Pass --no-header.", "Pass --no-header.", "Pass `header=False`."),
        (t"No {USER_TEXT} in {FRAGMENT}.", "No a --user-col in --where.", "No a --user-col in `where`."),
        (t"Run `graphrec load --replace` on a--b --c.csv.", *["Run `graphrec load --replace` on a--b --c.csv."] * 2),
        (t"Got {1234:,} of {'x'!r}.", *["Got 1,234 of 'x'."] * 2),
    ],
)
def test_python_message_shows_keywords(template, on_command_line, in_python):
    error = pickle.loads(pickle.dumps(InputError(template)))
    assert (error.message, str(error)) == (on_command_line, in_python)
