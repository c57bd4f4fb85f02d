"""Looking into Python's own objects: nested containers, references and the call stack."""
