import pytest


@pytest.fixture
def table(tmp_path):
    """Writes text or bytes as a CSV file, and gives its path."""

    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
