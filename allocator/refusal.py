FAULT = "internal_error"


class Refusal(Exception):
    """Ends the handling of an input with a rejection. Nothing has been changed."""

    def __init__(self, code: str, reason: str, findings: str = "") -> None:
        super().__init__(reason)
        self.code, self.reason, self.findings = code, reason, findings
