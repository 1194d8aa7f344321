"""The `rsdet` command."""

import sys
from importlib.util import find_spec

_NEEDED = (
    "cyclopts filelock fvcore huggingface_hub lightning_fabric lxml matplotlib "
    "pydantic rich safetensors scipy shapely timm torchvision yaml"
)


def main() -> None:
    missing = next((name for name in _NEEDED.split() if find_spec(name) is None), None)
    if missing:
        sys.exit(
            f"rsdet needs the 'reference' extra ({missing} is missing): "
            'run pip install ".[reference]" in a clone of rsdet-blocks'
        )
    from rsdet_reference.cli import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
