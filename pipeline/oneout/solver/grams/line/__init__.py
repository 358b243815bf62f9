"""The semiseparable form: kernels on the line, in O(n). `gram` is the form; the rest serves it."""
