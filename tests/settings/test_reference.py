"""The reference's table of settings is made from their declarations. Run this file to write it anew."""

import re
from pathlib import Path

from colonnade.settings.declared import SETTINGS, AgentSpec

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
TABLE = re.compile(r"(?<=<!-- settings -->\n).*(?=<!-- end -->)", re.DOTALL)


def row(setting):
    about = setting.about
    form = about.metavar or "|".join(setting.choices)
    key = setting.name + f" {form}" * bool(form) + ",…" * bool(setting.item)
    marks = "*" * about.estimator + "†" * (not about.identity) + "‡" * (not about.flag)
    default = f" Default: {setting.usual}." * bool(setting.usual)
    return f"| `{key}`{marks} | {about.help}{default} |".replace(form, form.replace("|", "\\|"), 1)


def tables():
    lines = []
    for section in dict.fromkeys(setting.section for setting in SETTINGS.values()):
        rows = [row(setting) for setting in SETTINGS.values() if setting.section == section]
        lines += ["", f"| `[{section}]` | Meaning |", "|---|---|", *rows]
    return "\n".join([*lines, "", ""])


def test_the_table_is_current():
    assert TABLE.search(PAGE.read_text())[0] == tables(), f"run `python {__file__}`"


def test_every_key_of_an_agent_is_named():
    assert all(f"`{key}`" in PAGE.read_text() for key in AgentSpec.__struct_fields__)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: tables(), PAGE.read_text()))
