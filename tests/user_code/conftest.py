import pytest


@pytest.fixture
def write(tmp_path):
    """Writes files, given by their paths, and returns the folder."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return tmp_path

    return write
