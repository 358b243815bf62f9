"""The ways to a fit and its folds. `base` says what each offers, and `registry` orders them."""
