"""The gate's checks, one stage to a file. run_stages.py lists them in order."""
