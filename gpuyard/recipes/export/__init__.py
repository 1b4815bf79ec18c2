"""Rewrite our overlays to be layered over an AICR catalog, which has different parents, versions and mixins."""
