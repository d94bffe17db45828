"""Answers to questions about a zone as it stands."""
