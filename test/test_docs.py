import re
from pathlib import Path

import pytest

from ood_monitor.cli import SUBCOMMANDS
from ood_monitor.guard.events import Event
from ood_monitor.profile.guard import GuardSettings

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def list_anchors(page):
    """Return the link anchors that GitHub generates for a Markdown page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_docs_mention_every_subcommand_event_and_guard_key():
    docs_text = " ".join(" ".join(page.read_text() for page in PAGES).split())
    expected_terms = [
        *(f"ood-monitor {name}" for name in SUBCOMMANDS),
        *(f"`{event.value}`" for event in Event),
        *GuardSettings.model_fields,
    ]
    assert [term for term in expected_terms if term not in docs_text] == []
