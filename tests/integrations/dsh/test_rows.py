"""What installing and uninstalling do to a patch as people write it. DSH is not needed."""

from pathlib import Path

import pytest
import yaml

from ctxbudget import ConfigError
from ctxbudget.config import load_config
from ctxbudget.integrations.dsh import rows
from ctxbudget.integrations.dsh.install import edited
from ctxbudget.integrations.dsh.yamltext import parse

SHIPPED = """\
- {id: token-meter, name: '@deepseek-ai/dsh-token-meter'}
- {id: compaction-basic, name: '@deepseek-ai/dsh-compaction-basic', disabled: true}
- id: preset-standard
  name: '@deepseek-ai/dsh-agent-preset'
  config:
    order: 1
    plugins:
      - id: bash
        disabled: !!js process.platform === 'win32'
      - id: compaction-basic
        name: '@deepseek-ai/dsh-compaction-basic'
"""
OWN_PRESET = """\
- id: preset-standard
  config:
    plugins:
      - id: compaction-basic  # as we like it
        name: "@deepseek-ai/dsh-compaction-basic"
"""
PATCHES = {
    "template": b"# Your patch layer.\n[]\n",
    "comments": "# 网关\n- id: llm  # why\n  config: {a: !!js '1'}\n\n# the end\n".encode(),
    "windows": b"\xef\xbb\xbf# note\r\n- id: llm\r\n  disabled: true\r\n",
    "no last newline": b"- id: llm\n  disabled: true",
    "block text": b"- id: persona\n  config:\n    prefix: |\n      - not a row\n\n      # nor a comment\n",
    "indented": b"---\n  - id: llm\n    disabled: true\n",
    "end marker": b"- id: llm\n  disabled: true\n...\n",
    "json": b'[\n {"id": "llm", "disabled": true},\n {"id": "b", "disabled": false}\n]\n',
    "aliases": b"- id: a\n  config: &shared {x: 1}\n- id: b\n  config: *shared\n",
    "an equal row": b"- id: token-meter\n  disabled: true\n",
    "own preset": OWN_PRESET.encode(),
}


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("tag:yaml.org,2002:js", lambda loader, node: {"js": node.value})


def install(content, shipped=SHIPPED, *, again=False):
    composed = shipped.replace("token-meter'", "token-meter', disabled: true") if again else shipped
    return edited(Path("patch.yml"), content, lambda text: rows.installed(text, parse(composed), parse(shipped)))


def uninstall(content):
    return edited(Path("patch.yml"), content, rows.uninstalled)


@pytest.mark.parametrize("before", PATCHES.values(), ids=PATCHES)
def test_a_patch_keeps_its_rows_and_comes_back_byte_for_byte(before):
    after = install(before)
    ours, *others = yaml.load(after, Loader)
    assert [entry["id"] for entry in ours["insert"]] == ["model-token-meter", "percentage-compaction"]
    assert all(row in others for row in yaml.load(before, Loader) if row["id"] != "preset-standard")
    (preset,) = (row for row in others if row["id"] == "preset-standard")
    assert preset["config"]["plugins"][-1] == {"id": "percentage-compaction", "name": rows.ENGINE}
    assert install(after, again=True) == after
    assert uninstall(after) == before


def test_javascript_in_a_restated_preset_stays_javascript():
    plugins = yaml.load(install(b"[]"), Loader)[-1]["config"]["plugins"]
    assert plugins[0]["disabled"] == {"js": "process.platform === 'win32'"}


def test_later_rows_and_comments_outlast_an_uninstall():
    later = b"# added later\n- id: llm\n  disabled: true\n"
    between = install(b"[]\n").replace(b"- id: preset-standard", later + b"- id: preset-standard")
    assert uninstall(between + b"# the end\n") == later + b"# the end\n"


def test_a_preset_that_was_edited_stays_with_the_stock_engine():
    changed = install(b"[]\n").replace(b"order: 1", b"order: 7")
    assert b"order: 7" in install(changed, again=True)
    (preset,) = yaml.load(uninstall(changed), Loader)
    assert preset["config"]["order"] == 7
    assert preset["config"]["plugins"][-1] == {"id": "compaction-basic", "name": rows.STOCK_ENGINE}


def test_a_preset_that_was_not_edited_follows_an_upgrade_of_dsh():
    assert b"order: 2" in install(install(b"[]\n"), SHIPPED.replace("order: 1", "order: 2"), again=True)


def test_our_rows_are_known_after_the_file_is_respelled():
    note, _, body = install(b"[]\n").decode().partition("\n")
    respelled = f"{note}\n{yaml.serialize(parse(body), indent=6, width=30)}"
    assert uninstall(respelled.encode()) == b"[]\n"


def test_settings_in_our_entries_outlast_a_reinstall_and_stay_as_comments(tmp_path):
    changed = install(b"[]\n").replace(b"settings.mjs\n    config: {}", b"settings.mjs\n    config: {retainTokens: 9}")
    (path := tmp_path / "patch.yml").write_bytes(install(changed, again=True))
    assert load_config(path).compaction_for(None, None).retain_tokens == 9
    after = uninstall(path.read_bytes())
    assert yaml.safe_load(after) == []
    assert b"retainTokens: 9" in after


def test_an_entry_that_the_user_put_beside_ours_stays():
    changed = install(b"[]\n").replace(b"- insert:\n", b"- insert:\n  - id: mine\n")
    assert yaml.safe_load(uninstall(changed)) == [{"insert": [{"id": "mine"}]}]


def test_uninstall_does_not_leave_a_preset_that_stock_dsh_would_refuse():
    with pytest.raises(ConfigError, match="contextWindow"):
        uninstall(install(OWN_PRESET.encode() + b"        config: {contextWindow: 9000}\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[]".encode("utf-16"), "UTF-8"), (b"a: 1", "not a YAML list"), (b"- a\n- key: 'secret\n", "at line")],
)
def test_a_patch_that_cannot_be_read_is_named_but_not_quoted(content, cause):
    with pytest.raises(ConfigError, match=rf"patch\.yml: .*{cause}") as raised:
        uninstall(content)
    assert "secret" not in str(raised.value)


def test_a_configuration_becomes_rows_that_say_the_same(tmp_path):
    policy = {"provider": "p", "model": "m", "retain_tokens": 0}
    config = load_config(
        {"meter": {"default_tokenizer": "o200k_base"}, "compaction": {"auto": False, "model_policies": [policy]}}
    )
    text = rows.configured(install(b"[]\n").decode(), config)
    (path := tmp_path / "patch.yml").write_text(text)
    assert "retainTokens" in text
    assert (load_config(path).meter, load_config(path).compaction) == (config.meter, config.compaction)
    assert rows.configured(text, config) == text
