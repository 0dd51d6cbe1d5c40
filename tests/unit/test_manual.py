"""The manual's links lead somewhere, and it leaves out no flag and no field of a record."""

import re
from pathlib import Path

import pytest
from msgspec import structs

from usage_gateway.cli.main import COMMANDS, main
from usage_gateway.records.record import Record
from usage_gateway.usage.charges import Certainty, Charge
from usage_gateway.usage.verdicts import Outcome

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
FLAG = re.compile(r"--[a-z][a-z-]*")
# The page on which a reader looks up each command's flags.
REFERENCES = {
    "serve": "settings.md",
    "demo": "settings.md",
    "measure": "measuring.md",
    "shapes": "measuring.md",
    "report": "billing.md",
    "close": "closing.md",
    "dashboard": "dashboard.md",
    "reconcile": "reconciling.md",
    "cache": "caching.md",
    "ledger": "ledger.md",
}


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_relative_link_and_anchor_resolves(page):
    for target, anchor in list_links(page):
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert {readme, *(target for target, _ in list_links(readme))} >= set(PAGES)


@pytest.mark.parametrize("command", [command.name for command in COMMANDS])
def test_each_flag_is_on_its_commands_page(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    flags = set(re.findall(rf"^  ({FLAG.pattern})", capsys.readouterr().out, re.MULTILINE))
    documented = set(FLAG.findall(read_prose(ROOT / "docs" / REFERENCES[command.split()[0]])))
    assert flags and not flags - documented


def test_each_field_and_value_of_a_record_is_on_its_page():
    fields = {field.encode_name for struct in (Record, Charge) for field in structs.fields(struct)}
    documented = set(re.findall(r"`(\w+)`", read_prose(ROOT / "docs" / "records.md")))
    assert not {*fields, *Outcome, *Certainty} - documented
