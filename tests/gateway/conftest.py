import pytest

from tests.gateway.issuer import jwt_issuer


@pytest.fixture
def issuer():
    with jwt_issuer() as running:
        yield running
