"""encrypt= and the protection that results."""

import pytest
import yonder
from support import ANY_PORT, noise


@pytest.mark.parametrize(
    ("serving", "connecting", "protection"),
    [("require", "auto", "tls"), ("auto", "require", "tls"), ("auto", "off", "none")],
)
def test_protection(directory, serving, connecting, protection):
    data = noise(100_000)
    with yonder.Server(ANY_PORT, directory=directory, link="tcp", encrypt=serving) as server:
        with yonder.connect(server.address, link="tcp", encrypt=connecting) as client:
            assert client.protection == protection
            remote = client.open("region", create=len(data))
            remote.write(0, data)
            assert remote.read(0, len(data)) == data


@pytest.mark.parametrize(("serving", "connecting"), [("require", "off"), ("off", "require")])
def test_conflict(serving, connecting):
    with yonder.Server(ANY_PORT, link="tcp", encrypt=serving) as server:
        with pytest.raises(ConnectionRefusedError, match="encryption"):
            yonder.connect(server.address, link="tcp", encrypt=connecting)
