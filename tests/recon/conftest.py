import pytest


@pytest.fixture(params=["cpu"])
def engine(request):
    return request.param
