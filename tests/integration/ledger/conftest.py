import os
import subprocess
import threading

import pytest

from .traffic import Traffic


@pytest.fixture
def traffic():
    with Traffic() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class SmallDisk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self):
        with (
            pytest.raises(OSError, match="No space"),
            (self.folder / "filler").open("ab", buffering=0) as file,
        ):
            while True:
                file.write(bytes(4096))

    def free(self):
        (self.folder / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    """A real file system of 32 MiB."""
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    yield SmallDisk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)
