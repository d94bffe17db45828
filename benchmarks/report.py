"""How every benchmark prints a figure."""


def figure(what: str, value: str) -> None:
    print(f"  {what:<66} {value}", flush=True)


def target(what: str, value: float, *, least: float = 0, most: float = 0) -> None:
    met = value >= least if least else value <= most
    bound = f"at least {least:g}" if least else f"at most {most:g}"
    figure(what, f"{value:.3g}  (target: {bound}; {'met' if met else 'MISSED'})")
