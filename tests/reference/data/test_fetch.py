import hashlib
import shutil
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from rsdet_reference import InputError, download, read_dataset
from rsdet_reference.cli import run
from rsdet_reference.data.fetch import ARCHIVES
from tests.reference.datasets import write_nwpu


@pytest.fixture
def archive(tmp_path):
    write_nwpu(tmp_path / "source/NWPU VHR-10 dataset")
    return shutil.make_archive(tmp_path / "served/nwpu", "zip", tmp_path / "source")


@pytest.fixture
def publish(tmp_path, archive, monkeypatch):
    """Serve the archive on this machine, as it is when called, in place of the real one."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def publish(name="nwpu.zip", md5=None):
            md5 = md5 or hashlib.md5((tmp_path / "served/nwpu.zip").read_bytes()).hexdigest()
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setitem(ARCHIVES, "nwpu", replace(ARCHIVES["nwpu"], url=url, md5=md5))

        yield publish
        server.shutdown()


def test_download_shows_the_terms_and_gives_a_readable_dataset(publish, tmp_path, capsys):
    publish()
    assert run(["download", "nwpu", "--out", str(tmp_path / "out")]) == 0
    assert "research only" in capsys.readouterr().err
    assert len(read_dataset(tmp_path / "out").samples) == 12
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize(
    ("fault", "message"), [({"md5": "0" * 32}, "checksum"), ({"name": "gone"}, "404.*--url")]
)
def test_a_failed_download_leaves_nothing(publish, tmp_path, fault, message):
    publish(**fault)
    with pytest.raises(InputError, match=message):
        download("nwpu", tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize("name", ["../../../stray.txt", "a\\..\\..\\stray.txt", "{}/stray.txt"])
def test_entries_that_lead_outside_are_refused(publish, archive, tmp_path, name):
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(name.format(tmp_path), "stray")
    publish()
    with pytest.raises(InputError, match="outside the target folder"):
        download("nwpu", tmp_path / "out")
    assert not list(tmp_path.rglob("*stray.txt"))


def test_a_folder_in_use_is_refused(publish, tmp_path):
    publish()
    with pytest.raises(InputError, match="not empty"):
        download("nwpu", tmp_path / "source")
