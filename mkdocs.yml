site_name: jaxposi
site_description: Bayesian post-selection inference in JAX
strict: true
# The built manual then opens from disk, with no server and no network.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Home: index.md
  - Guide:
      - choosing.md
      - command-line.md
      - files.md
      - fitting.md
      - decisions.md
      - frequentist.md
      - regression.md
      - plots.md
      - jax.md
      - backend.md
      - coming-from-r.md
  - Reference:
      - api.md
      - mathematics.md
      - accuracy.md
      - performance.md
      - architecture.md

exclude_docs: tools/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/tools/api_coverage.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            docstring_section_style: list
            filters: ["!^_"]
            extensions: [docs/tools/api_extensions.py]
            merge_init_into_class: true
            show_signature_annotations: false
            docstring_options: { warn_missing_types: false }
