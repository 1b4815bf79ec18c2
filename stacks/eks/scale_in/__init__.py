"""Shrink a pool by terminating chosen nodes, the idle ones first."""
