site_name: dcjax
site_description: Maximum likelihood and discrete choice on JAX
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_signature_annotations: false
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters: ["!^_"]
markdown_extensions:
  - toc: {permalink: true}
nav:
  - index.md
  - Using dcjax:
      - fitting.md
      - likelihoods.md
      - effects.md
      - inference.md
      - assessment.md
      - reporting.md
      - diagnostics.md
      - scale.md
      - scikit-learn.md
      - translation.md
  - The catalogue:
      - models.md
      - proportions.md
      - ordered.md
      - choice.md
      - counts.md
      - limited.md
      - selection.md
      - least-squares.md
  - Panels and heterogeneity:
      - heterogeneity.md
      - fixed-effects.md
  - Reference:
      - api.md
      - methods.md
      - validation.md
      - benchmarks.md
      - contributing.md
