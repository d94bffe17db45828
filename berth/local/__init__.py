"""Berth on one machine: a private broker, child services, and a trace played through them."""
