"""A verdict as text, a terminal table, JUnit XML and an HTML page."""
