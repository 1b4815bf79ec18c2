"""The checks, on any cloud, that can refuse an update before a resource is declared."""
