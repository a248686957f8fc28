"""How cases are declared, timed, checked and reported."""
