"""Check, read-only, that an AWS account can run a stack."""
