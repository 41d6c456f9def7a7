# `make docs` first gathers the pages in build/manual, laid out as in the repository so that their links hold.
site_name: bayesapprox
docs_dir: ../build/manual
site_dir: ../build/site
use_directory_urls: false
theme: readthedocs
exclude_docs: mkdocs.yml
validation:
  anchors: warn
markdown_extensions:
  - toc:
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            docstring_style: null
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - README.md
  - Guide:
      - docs/tutorial.md
      - docs/methods.md
      - docs/quantities.md
      - docs/temperatures.md
      - docs/models.md
      - docs/regressions.md
      - docs/groups.md
      - docs/hierarchies.md
      - docs/many-data-sets.md
      - docs/numpyro-and-pymc.md
      - docs/stan.md
      - docs/outside-fits.md
      - docs/networks.md
      - docs/variational.md
      - docs/modes.md
      - docs/large-models.md
      - docs/slow-likelihoods.md
      - docs/recipes.md
      - docs/habitats.md
      - docs/densities.md
      - docs/lectures.md
      - figures/README.md
  - In and out:
      - docs/tables.md
      - docs/figures.md
      - docs/saving.md
      - bayesapprox/datasets/README.md
  - Evidence:
      - docs/benchmarks.md
      - docs/audit.md
      - docs/atlas.md
      - docs/limits.md
  - Reference:
      - docs/api.md
      - docs/docstrings.md
      - docs/command-line.md
      - docs/changelog.md
      - docs/contributing.md
