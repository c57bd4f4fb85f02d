"""`Program`, the intermediate form, and the recorder that makes one from a function."""
