"""Virtual time, routes, faults and energy, beneath the protocols. It knows no learning."""
