# The manual as a site. `./dev docs` builds it, and scripts/docs adds the API reference.
site_name: Oarlock
site_dir: build/site
use_directory_urls: false  # so that the pages also open as files
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Guides:
      - index.md
      - install.md
      - Language models:
          - transformers.md
          - trl.md
          - perplexity.md
          - decoding.md
          - sampling.md
          - sharding.md
      - Your own code:
          - pytorch.md
          - paddle.md
          - python.md
          - c-and-cpp.md
          - graphs.md
          - plugins.md
  - Conventions and limits:
      - ops.md
      - accuracy.md
      - differences.md
      - devices.md
      - cuda.md
      - opencl.md
  - Performance: performance.md
  - API reference:
      - Overview: reference.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - architecture.md
      - adding-an-op.md
      - testing.md
not_in_nav: /source/

theme:
  name: material
  font: false  # the system's fonts, so that a page fetches nothing from elsewhere
  icon:
    logo: material/rowing
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey, accent: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey, accent: teal}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
extra_css: [site.css]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [scripts/docs/hooks.py]
plugins:
  - search: {separator: '[\s\-.,()]+'}  # so that to_static finds paddle.jit.to_static
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false  # the sources are only read, so the site needs no build
            extensions: [scripts.docs.docstrings]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "^__init__$"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false  # scripts/docs/docstrings.py names them
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
