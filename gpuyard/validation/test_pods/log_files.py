"""Where the gate keeps its pods' logs."""

from pathlib import Path

LOG_FOLDER = Path(".gpuyard/logs")


def save_logs(logs: dict[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in logs.items():
        (folder / Path(name).name).write_text(text, encoding="utf-8")
