"""From users' files to each party's columns and labels."""
