"""What `./dev` runs. It uses the standard library alone, since it installs all the rest."""
