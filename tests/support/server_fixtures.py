import pytest

from tests.support.servers import ExecutableNotFoundError, PostgresServer, RedisServer
from tests.support.skip_policy import skip_test_outside_ci


def run_server_or_skip(server_class):
    try:
        server = server_class()
    except ExecutableNotFoundError as error:
        skip_test_outside_ci(
            f"{error}, so the tests against a real {server_class.__name__} server did not run"
        )
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    yield from run_server_or_skip(PostgresServer)


@pytest.fixture(scope="session")
def redis_server():
    yield from run_server_or_skip(RedisServer)
