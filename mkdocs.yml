site_name: rsdet-blocks
theme:
  name: material
  font: false
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences:
      custom_fences: [{ name: mermaid, class: mermaid }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, reference_model]
          options:
            docstring_style: auto
            extensions: ["docs/hooks.py:FencedExamples"]
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Blocks:
      - blocks/README.md
      - blocks/c3k2.md
      - blocks/fcm.md
      - blocks/eucb.md
      - blocks/cond-conv.md
      - blocks/dyt.md
      - blocks/res2unit.md
      - blocks/dense-block.md
      - blocks/dysample.md
      - blocks/carafe.md
      - blocks/spd-conv.md
      - blocks/lsk.md
      - blocks/strip-conv.md
      - blocks/caa.md
      - blocks/mkp.md
      - blocks/derf.md
      - blocks/detection-parts.md
      - blocks/trained-models.md
      - blocks/tools.md
      - blocks/kernels.md
      - blocks/your-own.md
  - In your detector:
      - integrations/ultralytics.md
      - integrations/transformers.md
      - integrations/neck.md
      - integrations/layernorm.md
  - Our detectors:
      - gis.md
      - datasets.md
      - training.md
      - scoring.md
      - scenes.md
      - oriented.md
      - export.md
      - ablation.md
  - Figures:
      - results.md
      - benchmarks.md
  - Reference:
      - api/blocks.md
      - api/detectors.md
      - architecture.md
      - papers.md
