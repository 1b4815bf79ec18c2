"""Tell a catalog's overlays from the other YAML that lies beside them, such as AICR's test evidence."""

import re
from pathlib import Path

from gpuyard.errors import InputError
from gpuyard.support.files import read_text
from gpuyard.support.yaml_reader import read_mapping

_KINDS = ("recipemetadata", "recipemixin", "componentregistry")
_ONLY_OVERLAYS = ("overlays", "mixins")
_AICR_SIDE_FOLDERS = ("evidence", "artifacts")


def is_side_file(path: Path, layer: Path, *, is_data: bool) -> bool:
    """Whether to skip a YAML file. A catalog may gain folders, but a stray file in user data is likely a mistake."""
    top = path.relative_to(layer).parts[0]
    if top in _ONLY_OVERLAYS or path.stem == "registry" or (is_data and top not in _AICR_SIDE_FOLDERS):
        return False
    try:
        document = read_mapping(path, path.name)
    except InputError:
        return not re.search("|".join((*_KINDS, "^spec:")), read_text(path, str(path)), re.IGNORECASE | re.MULTILINE)
    if kind := document.get("kind"):
        from difflib import get_close_matches  # The built-in catalog never needs it.

        # A misspelt kind is reported, not skipped.
        return not get_close_matches(str(kind).lower(), _KINDS, cutoff=0.85)
    return bool(document) and not {"metadata", "spec"} & document.keys()
