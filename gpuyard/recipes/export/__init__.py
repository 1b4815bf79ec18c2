"""Rewrite our overlays so that they lie over an AICR catalog, which has other parents, pins and mixins."""
