import pytest

from gpuyard.errors import InputError
from gpuyard.support.files import MAX_BYTES
from gpuyard.support.yaml_reader import parse_mappings, read_mapping

CLEAN = "name: a\nlist:\n  - one\ntext: |\n  two\n  lines\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("yes", "yes"), ("off", "off"), ("12:30", "12:30"), ("2026-01-02", "2026-01-02"), ("1.2.3", "1.2.3")],
        *[("0755", 493), ("0o17", 15), ("0x1f", 31), ("1_000", 1000), ("1e3", 1000.0), ("1.30", 1.3), ("-4", -4)],
        *[("true", True), ("~", None), ("", None), ("'true'", "true"), ("!!str 5", "5"), ("[]", []), ("-x", "-x")],
    ],
)
def test_scalars_are_typed_as_aicr_types_them(text, value):
    read = parse_mappings(f"key: {text}", "f")[0]["key"]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}".encode(),
        f"# comment\n---\n{CLEAN}---\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    assert read_mapping(tmp_path / "f", "f") == {"name": "a", "list": ["one"], "text": "two\nlines\n"}


def test_merge_keys_keep_the_line_that_set_each_value():
    (document,) = parse_mappings("a: &a\n  x: 1\n  y: 2\nb:\n  <<: *a\n  y: 3\n", "f")
    assert document["b"] == {"x": 1, "y": 3}
    assert (document["b"].where("x"), document["b"].where("y")) == ("f:2", "f:6")


def test_merged_keys_keep_their_order():
    keys = list("qwertzuiop")
    (document,) = parse_mappings(f"a: &a {{{', '.join(f'{key}: 1' for key in keys)}}}\nb: {{<<: *a}}\n", "f")
    assert list(document["b"]) == keys


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\nb: 2\na: 3\n", "f:3: key 'a' is repeated; see f:1"),
        (b"a: 1\n\tb: 2\n", "f:2: not valid YAML.* Line 2 is indented with a tab"),
        ("a:\xa01\n".encode(), "Line 1 has a non-breaking space"),
        (b"```yaml\na: 1\n```\n", "Line 1 is a Markdown fence"),
        (b"a: 1\nb: \xe9\n", "f:2: not UTF-8"),
        (b"a: 1\nb: \x00\n", "f:2: not valid YAML: it contains a control character"),
        (b"a: 1\n---\nb: 2\n", "f:3: a second YAML document"),
        (b"- a\n", "f:1: expected a mapping"),
        (b"a: &a [*a]\n", "f:1: alias .a names no complete anchor"),
        (b"a: !!python/object:os.system x\n", "f:1: the YAML tag"),
        (b"a: " + b"[" * 100_000, "f:1: nested deeper than the limit of 64"),
        (DEEP_BY_ALIAS.encode(), "nested deeper"),
        (BOMB.encode(), "f:6: expands past the limit"),
        (b"a: &a {? " + b"k" * 2**20 + b": 1}\nb: [" + b"*a, " * 20 + b"]", "f:2: expands past the limit of 10 MiB"),
        (b"#" * (MAX_BYTES + 1), "larger than the limit of 10 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_file_and_line(tmp_path, data, message):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_mapping(tmp_path / "f", "f")
