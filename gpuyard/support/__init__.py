"""Helpers that know nothing of GPUs or clouds."""
