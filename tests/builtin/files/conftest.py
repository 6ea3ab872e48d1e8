import time

import pytest


@pytest.fixture(scope="module")
def far_zone():
    """Sets the machine's zone away from UTC."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/Lima")
        time.tzset()
        yield
    time.tzset()
