import pytest


@pytest.fixture(params=["x32", "x64"])
def width(request):
    """Run the test with `jax_enable_x64` off and on."""
    if request.param == "x64":
        request.getfixturevalue("x64")
    return request.param
