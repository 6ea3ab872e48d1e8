"""What Headrace keeps under the home folder. `docs/home.md` describes each format."""
