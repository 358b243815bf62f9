"""What a machine is made of: a loss and a kernel."""
