import pytest

import congeal as cg
from congeal import static


@pytest.fixture(autouse=True)
def _static_mode():
    """Each test starts in static mode, with programs, names and a scope of its own."""
    cg.seed(0)
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        cg.utils.unique_name.guard(),
    ):
        cg.enable_static()
        yield
        cg.disable_static()


@pytest.fixture
def executor():
    return static.Executor(cg.CPUPlace())
