"""The OpenTURNS face of bands on fields."""
