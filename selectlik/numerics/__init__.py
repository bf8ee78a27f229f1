"""Special functions, links, quadrature rules, small linear algebra and constraints."""
