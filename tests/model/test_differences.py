import pytest

from listener.model.differences import compare
from listener.streams.masks import Masker
from listener.wording.phrases import describe

mask = Masker(b"key").value


@pytest.mark.parametrize(
    ("masked", "clear"),
    [
        (mask("reader"), "reader"),
        (mask(8080), 8080),
        (f"--workers={mask('4')}", "--workers=4"),
        (mask("postgres://a:b@db"), f"postgres://{mask('a:b')}@db"),
        (f"{mask('a')} x {mask('b')}", f"{mask('a')} x b"),
    ],
)
def test_a_value_that_only_one_side_masks_has_not_changed_for_all_we_know(masked, clear):
    for pair in (({"a": masked}, {"a": clear}), ({"a": clear}, {"a": masked})):
        [difference] = compare(*pair)
        assert difference.change == "incomparable"
        assert describe(difference) == "a can't be compared (masked on one side only)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (mask("a"), mask("b")),
        (f"--workers={mask('4')}", "--threads=4"),
        (f"--workers={mask('4')}", "--workers="),
        (f"postgres://{mask('a:b')}@db", f"postgres://{mask('a:b')}@other@db"),
        (f"sh {mask('a')}", f"bash {mask('a')}"),
    ],
)
def test_a_change_beside_a_mask_is_a_change(before, after):
    assert [difference.change for difference in compare({"a": before}, {"a": after})] == ["changed"]
