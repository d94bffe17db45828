"""Commands for a zone's catalog, quotas, policy and settings."""
