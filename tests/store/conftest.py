from tests.search.conftest import simulation

__all__ = ["simulation"]
