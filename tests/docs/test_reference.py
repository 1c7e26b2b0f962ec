"""The public names and signatures are a promise, so a change to one must be deliberate."""

import re

from tests.docs.reference import PAGE, reference


def declarations(text):
    return re.findall(r"^(?:## | *- )`.*?`", text, re.MULTILINE)


def test_the_reference_has_the_public_names_and_signatures():
    assert declarations(reference()) == declarations(PAGE.read_text(encoding="utf-8"))
