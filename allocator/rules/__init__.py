"""One rule, one file. `base` says what a rule is, and `registry` finds one by name."""
