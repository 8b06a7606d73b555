"""Patches for upstream releases, and checkpoint loading. No other package patches a library."""
