"""Figures as a reader would say them."""


def moment(seconds: float) -> str:
    """A time in the call."""
    if seconds < 600:
        return f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def between(start: float, end: float) -> str:
    first, last = moment(start), moment(end)
    return f"at {first}" if first == last else f"between {first} and {last}"


def length(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.1f}".removesuffix(".0") + " s"


def _scaled(value: float, unit: str) -> str:
    for prefix, size in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if value >= 0.9995 * size:
            return f"{value / size:.3g} {prefix}{unit}"
    return f"{value:.0f} {unit}"


def bitrate(bits: float) -> str:
    return _scaled(float(f"{bits:.2g}"), "bit/s")


def size(count: float) -> str:
    return _scaled(count, "B")


def percent(share: float) -> str:
    return (
        f"{100 * share:.0f}%" if share >= 0.095 else f"{100 * share:.1f}".removesuffix(".0") + "%"
    )
