site_name: dpsynth_jax
site_description: Differentially private synthetic data, and valid inference from it, in JAX
use_directory_urls: false # So that the built site opens from a folder, with no server.

theme:
  name: readthedocs
  highlightjs: false

extra_css: [site.css]

nav:
  - Getting started: index.md
  - Choosing a method and an epsilon: choosing.md
  - Privacy: privacy.md
  - Your data:
      - Schemas: schema.md
      - Files: files.md
      - Command line: command-line.md
  - Synthesis:
      - Arguments, marginals and the copula: synthesizers.md
      - Adaptive: adaptive.md
      - Rules and conditions: rules.md
      - Gaussian mixture: gmm.md
      - PATE: pate.md
      - Mechanisms and budgets: mechanisms.md
  - Checking a release:
      - Reports: reports.md
      - Utility: utility.md
      - Disclosure audits: audits.md
      - Empirical epsilon: empirical-epsilon.md
  - Inference:
      - From a release: release-intervals.md
      - From published sums: pumba.md
      - Coverage studies: studies.md
      - PUMBA's results: pumba-results.md
  - Scale:
      - Census scale: scale.md
      - Areas: areas.md
      - Array layer: array-layer.md
      - Benchmarks: benchmarks.md
  - Reference:
      - API: api.md
      - For R users: r-users.md
      - Contributing: contributing.md
      - Credits: credits.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warnings: false # Docstrings leave types to the signatures.
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_source: false
