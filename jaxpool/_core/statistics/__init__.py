"""Window statistics: weighted sums, counts, variances and quantiles."""
