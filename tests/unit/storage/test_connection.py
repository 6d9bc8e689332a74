import pytest

from graphrec.errors import ServerError
from graphrec.storage.client import check_server_version


def test_unsupported_server_version_is_refused():
    for version in ("5.26.0", "5.27-aura", "2026.08.1"):
        check_server_version(version)
    with pytest.raises(ServerError, match=r"5\.9\.0.*Upgrade"):
        check_server_version("5.9.0")
