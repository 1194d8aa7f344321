"""The releases of the host that we can work with."""

HOST_VERSIONS = ((8, 3), (9, 0))  # from the first, up to but without the second


def check_version() -> None:
    import ultralytics

    version = tuple(int(part) for part in ultralytics.__version__.split(".")[:2])
    if not HOST_VERSIONS[0] <= version < HOST_VERSIONS[1]:
        raise unsupported("it is outside the range that we support")


def unsupported(reason: str) -> RuntimeError:
    import ultralytics

    low, high = (".".join(map(str, version)) for version in HOST_VERSIONS)
    return RuntimeError(
        f"rsdet_blocks can't work with ultralytics {ultralytics.__version__}: {reason}. "
        f"Install 'ultralytics>={low},<{high}', or upgrade rsdet-blocks"
    )
