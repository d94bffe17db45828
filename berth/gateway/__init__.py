"""The HTTP side of the gateway. Only `berth gateway` imports it: Litestar is slow to load."""
