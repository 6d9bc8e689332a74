import numpy as np
import pytest
from naive import FIGURE_1, to_frame

import graphrec
from graphrec.errors import InputError


def test_invalid_extensions_are_refused():
    walk = graphrec.Walk(target=graphrec.Weight(graphrec.Parameter("tilt")))
    for name, message in (("md", "already registered"), ("a b", "Invalid name"), ("fine", "exactly its parameters")):
        with pytest.raises(InputError, match=message):
            graphrec.register_method(name, walk)
    with pytest.raises(InputError, match="users × items"):
        graphrec.evaluate(to_frame(FIGURE_1), lambda train: lambda users: np.ones(3))
