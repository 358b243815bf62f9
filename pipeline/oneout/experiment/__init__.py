"""One cell of a study, its draws, and what is measured on them. See docs/architecture.md."""
