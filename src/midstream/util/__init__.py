"""Plain utilities that know nothing of agents. Every other package may import them."""
