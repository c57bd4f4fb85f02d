site_name: autograd_lite
theme:
  name: readthedocs
  highlightjs: false # it would load from the network
use_directory_urls: false # so that site/index.html opens from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_hooks.py:FenceDoctests]
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_full_path: false
            show_source: false
            docstring_options:
              warn_missing_types: false

nav:
  - Start: index.md
  - install.md
  - Guides:
      - tensors.md
      - numpy.md
      - models.md
      - from-pytorch.md
      - checkpoints.md
      - graphs.md
      - custom-layers.md
      - transforms.md
      - compiling.md
      - distributed.md
  - limits.md
  - performance.md
  - architecture.md
  - Reference:
      - reference/core.md
      - reference/tools.md
      - reference/nn.md
      - reference/functional.md
      - reference/training.md
      - reference/distributed.md
      - reference/errors.md
