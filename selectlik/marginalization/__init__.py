"""Laws of unseen values, factors that depend on them, and expectations of those factors."""
