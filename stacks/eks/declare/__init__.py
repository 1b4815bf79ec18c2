"""Declare an EKS stack's AWS resources."""
