"""Pairs of feature pipelines over real data: a query, a Python service, and bugs to switch on in the service."""
