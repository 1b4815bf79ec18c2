"""Pulumi components. Their type tokens and child names are in users' state, so a rename needs an alias."""
