"""Derive a bandwidth threshold from repeated measurements."""
