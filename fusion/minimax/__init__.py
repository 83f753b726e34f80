"""The residuals' covariance, the weights that are safe against its error, and the bound."""
