"""One recipe per teaching method. Each turns a request into a lesson for the training loop."""
