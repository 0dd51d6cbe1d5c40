"""Builds the Dockerfile and runs the image with buildah, which needs no engine and no registry."""

import json
import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import wire
from tests.support.installs import claim, create_conda_env
from tests.support.process import find_free_port, wait_until

from .tools import ROOT, STATE, run
from .traffic import DASHBOARD_KEY, is_up

BASE, IMAGE, CONTAINER = "localhost/base", "localhost/usage-gateway", "gateway"
CHROOT = ["--isolation", "chroot"]
USER_ID = 10001
DEBIAN, PYTHON = "bookworm", "3.14"


def install_base():
    """Stands in for Docker's slim image of Python: Debian with no compiler, and Python in /usr/local."""
    with claim(f"base-{DEBIAN}-{PYTHON}") as (folder, is_new):
        root = folder / "root"
        if is_new:
            run("debootstrap", "--variant=minbase", "--include=ca-certificates", DEBIAN, root)
            local = root / "usr/local"
            shutil.rmtree(local)
            create_conda_env(local, "--relocate-prefix", "/usr/local", "--always-copy", f"python={PYTHON}")
            # vfs copies the whole base for each container.
            run(
                "rm",
                "-rf",
                *(root / part for part in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc")),
            )
            # debootstrap copies these two from the host.
            for name in ("hostname", "resolv.conf"):
                (root / "etc" / name).write_text("")
    return root


class Image:
    def __init__(self, folder):
        self.folder = folder
        self.buildah = ["buildah", "--storage-driver", "vfs"]
        self.buildah += ["--root", str(folder / "storage"), "--runroot", str(folder / "run")]

    def build(self):
        base = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "add", base, install_base(), "/")
        run(*self.buildah, "commit", "--rm", base, BASE)

        # pip trusts what this host trusts. Mounts leave nothing of that in a layer.
        (self.folder / "pip.conf").write_text("[global]\ncert = /run/ca.crt\n")
        flags = ["-v", f"{self.folder}/pip.conf:/etc/pip.conf:ro"]
        flags += ["-v", f"{ssl.get_default_verify_paths().cafile}:/run/ca.crt:ro"]
        # The OCI format has no health check.
        flags += ["--format", "docker", "--pull-never", "--build-arg", f"BASE_IMAGE={BASE}"]
        run(*self.buildah, "build", *CHROOT, *flags, "-t", IMAGE, ROOT)

        self.config = json.loads(run(*self.buildah, "inspect", "--type", "image", IMAGE))["Docker"]["config"]
        self.create_container()
        self.volume = self.create_volume("volume")
        (self.folder / "shapes").mkdir()
        (self.folder / "empty").mkdir()

    def create_container(self):
        run(*self.buildah, "rm", "--all")
        run(*self.buildah, "from", "--pull-never", "--name", CONTAINER, IMAGE)
        self.files = Path(run(*self.buildah, "mount", CONTAINER).strip())
        # Unlike Docker, buildah may let the image's VOLUME win over a mount at the same place.
        run(*self.buildah, "config", "--volume", f"{STATE}-", CONTAINER)

    def create_volume(self, name):
        """Docker copies the image's folder, with its owner."""
        run("cp", "-a", f"{self.files}{STATE}", self.folder / name)
        return self.folder / name

    def create_claim(self, name):
        """The kubelet leaves a new disk to root, and opens it to the chart's fsGroup."""
        run("install", "-d", "-o", "0", "-g", USER_ID, "-m", "2775", self.folder / name)
        return self.folder / name

    def command(self, *arguments, **env):
        flags = [f"--env={name}={value}" for name, value in env.items()]
        flags += ["-v", f"{self.folder}/shapes:/etc/usage-gateway:ro"]
        flags += ["-v", f"{self.volume}:{STATE}"]
        # buildah has no --read-only, so the folders that anyone may write to are covered instead.
        for path in ("/tmp", "/var/tmp", "/run/lock"):
            flags += ["-v", f"{self.folder}/empty:{path}:ro"]
        return [*self.buildah, "run", *CHROOT, *flags, CONTAINER, "--", *arguments]

    def write_shapes(self, shapes):
        """By renaming, as `measure` does."""
        draft = self.folder / "shapes/draft"
        draft.write_bytes(wire.shapes_file(shapes))
        draft.replace(self.folder / "shapes/shapes.json")

    def check_health(self, port):
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return subprocess.run(self.command(*command, UGW_PORT=port), capture_output=True).returncode

    def serve(self, upstream, **env):
        port = find_free_port()
        command = self.command(
            *self.config["Entrypoint"],
            *self.config["Cmd"],
            UGW_HOST="127.0.0.1",  # a chroot shares the host's network
            UGW_PORT=port,
            UGW_METRICS_PORT=0,
            UGW_UPSTREAM=upstream,
            **{"UGW_SHAPES": "/etc/usage-gateway/shapes.json"} | env,
        )
        return self._start(command, port)

    def serve_dashboard(self):
        port = find_free_port()
        command = self.command(
            *self.config["Entrypoint"],
            "dashboard",
            UGW_DASHBOARD_HOST="127.0.0.1",
            UGW_DASHBOARD_PORT=port,
            UGW_DASHBOARD_KEY=DASHBOARD_KEY,
        )
        return self._start(command, port)

    @contextmanager
    def _start(self, command, port):
        """Give the port, the container's main process and buildah's. The block ends in SIGKILL."""
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as runner:
            try:
                wait_until(lambda: is_up(port) or runner.poll() is not None, 60)
                assert runner.poll() is None
                processes = psutil.Process(runner.pid).children(recursive=True)
                main = next(one for one in processes if one.name() == "usage-gateway")
                yield port, main, runner
            finally:
                if runner.poll() is None:
                    with suppress(psutil.NoSuchProcess):
                        for child in reversed(psutil.Process(runner.pid).children(recursive=True)):
                            child.kill()
                    runner.kill()
