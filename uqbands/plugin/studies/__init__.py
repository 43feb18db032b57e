"""The OpenTURNS face of the studies that propose runs, and of Sobol' indices."""
