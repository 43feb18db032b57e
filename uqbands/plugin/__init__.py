"""The OpenTURNS face: algorithms, results, functions and adapters."""
