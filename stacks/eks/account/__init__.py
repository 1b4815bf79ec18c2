"""Questions to AWS about the account, and the refusals that follow from the answers."""
