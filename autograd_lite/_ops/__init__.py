"""The primitives, one file per family. They work on plain arrays and know no `Tensor`."""
