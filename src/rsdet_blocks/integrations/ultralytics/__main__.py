"""The host's `yolo` command, with our blocks registered."""

import sys

from rsdet_blocks.integrations.ultralytics import register


def main() -> None:
    try:
        register()
    except (ModuleNotFoundError, RuntimeError) as error:
        remedy = ": run pip install ultralytics" * isinstance(error, ModuleNotFoundError)
        sys.exit(f"{error}{remedy}")
    from ultralytics.cfg import entrypoint

    entrypoint()


if __name__ == "__main__":
    main()
