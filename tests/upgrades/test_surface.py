from tests.upgrades.surface import PINNED, surface


def test_nothing_that_was_public_has_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - surface()) == []


def test_whatever_is_public_was_pinned_on_purpose():
    unpinned = sorted(surface() - set(PINNED.read_text().splitlines()))
    assert not unpinned, "this will be kept for ever; if that is meant, run `make surface`"
