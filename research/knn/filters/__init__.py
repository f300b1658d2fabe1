"""Filters: cheap scores that prove most rows too far from a query to be its neighbours."""
