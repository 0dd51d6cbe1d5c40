import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_lists_every_package():
    """An editable install finds a package that a wheel would leave out."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (file.parent.relative_to(ROOT / "app") for file in (ROOT / "app").rglob("__init__.py"))
    assert sorted(listed) == sorted(".".join(["usage_gateway", *folder.parts]) for folder in folders)
