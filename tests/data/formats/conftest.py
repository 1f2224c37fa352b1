import tracemalloc

import pytest

from isorobust.data import read_shape


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shape(tmp_path / name)

    return read


@pytest.fixture
def refuse(read):
    """Checks that a small file is refused by name, with its cause, and in little memory."""

    def refuse(name, content, cause):
        def check():
            with pytest.raises(ValueError, match=f"Cannot read .*{name}: .*({cause})"):
                read(name, content)

        check()  # The first call may import a library.
        tracemalloc.start()
        try:
            check()
            assert tracemalloc.get_traced_memory()[1] < 2**21 + 10 * len(content)
        finally:
            tracemalloc.stop()

    return refuse
