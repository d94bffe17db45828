"""The dashboard, which the observer serves. It only reads.

It stands above the observer because it shows what `berth replay` and `berth explain` say.
"""
