import pytest
import tensorflow_datasets as tfds


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def refuse(self, url):
        raise ConnectionError(url)

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", refuse)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
