"""The agent, which proposes machines."""
