"""Refuse the edits that EKS cannot make, and notice the ones that AWS did not make."""
