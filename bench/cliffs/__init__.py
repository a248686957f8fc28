"""The search for inputs on which Oarlock is slower than eager PyTorch: `./dev bench cliffs`."""
