"""The methods that ours are measured against."""
