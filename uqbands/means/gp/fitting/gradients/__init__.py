"""A Gaussian process that also reads the derivatives of its runs (Morris, Mitchell and Ylvisaker, 1993)."""
