"""Utilities for matplotlib figures."""

from pathlib import Path

lazy from matplotlib.figure import Figure

from graphrec.errors import build_unknown_name_error

IMAGE_EXTENSIONS = (".png", ".svg", ".pdf")
DOTS_PER_INCH = 130


def escape_label(text: str) -> str:
    """Escape matplotlib's math syntax in `text`, and replace control characters with spaces."""
    return "".join(char if char.isprintable() else " " for char in text).replace("$", r"\$")


def check_image_path(path: Path) -> None:
    if path.suffix.lower() not in IMAGE_EXTENSIONS:
        raise build_unknown_name_error("image type", path.suffix, IMAGE_EXTENSIONS)


def save_figure(figure: Figure, path: Path) -> None:
    check_image_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=DOTS_PER_INCH)
