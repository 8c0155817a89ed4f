"""A saving for test files that fit hundreds of tables. Import the fixture to apply it."""

import pytest


@pytest.fixture(autouse=True, scope="module")
def no_draws():
    """The fit stands for its bootstrap draws, which only a total uses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxposi.inference.fitting.diagnosis.bootstrap", lambda fitted, *_: [fitted])
        yield
