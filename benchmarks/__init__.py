"""Speed targets, each measured beside its baseline in one run. README.md gives the method."""
