"""Laws of unseen values, factors that depend on them, and the expectation of one under the other."""
