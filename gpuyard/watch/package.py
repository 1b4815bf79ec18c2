"""The part of gpuyard that the watch's pod needs, as a zip file that fits in a ConfigMap."""

import hashlib
import io
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_FOLDERS = ("clouds", "fabric", "kube", "project", "recipes", "repair", "roll", "stacks", "support", "topology")


def packed_code() -> tuple[bytes, str]:
    """The zip file, and a digest of what is in it. The zip's own bytes vary with the machine's zlib."""
    # Each folder is listed from inside, since `stacks` is a link in a checkout.
    paths = [path for name in (*_FOLDERS, "validation", "watch") for path in (ROOT / name).rglob("*")]
    chosen = sorted(path for path in [*ROOT.iterdir(), *paths] if path.suffix in (".py", ".pyi", ".sh"))
    content, digest = io.BytesIO(), hashlib.sha256(REQUIREMENTS.read_bytes())
    with zipfile.ZipFile(content, "w") as archive:
        for path in chosen:
            name, data = path.relative_to(ROOT.parent).as_posix(), path.read_bytes()
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)
            digest.update(name.encode() + data)
    return content.getvalue(), digest.hexdigest()[:12]
