site_name: isorobust
strict: true
theme: readthedocs
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            members_order: source
nav:
  - Start: index.md
  - Which attack and defence: choosing.md
  - The audit: audit.md
  - Attacks:
      - The contract, and turning: attacks.md
      - Moving points: surface-attacks.md
  - Defences: defences.md
  - Spectra:
      - Eigenvalues: spectra.md
      - Isospectralization: isospectralization.md
      - Shape from spectrum: shape-from-spectrum.md
      - Style transfer: style-transfer.md
      - Exploration: exploration.md
  - Models and data:
      - Your own model: models-of-your-own.md
      - Models and training: models.md
      - Datasets: datasets.md
      - File formats: file-formats.md
  - GPUs and many machines: devices.md
  - Figures:
      - Benchmarks: benchmarks.md
      - The paper's tables: paper.md
  - For developers:
      - Layout: design.md
      - Adding an attack: adding-an-attack.md
  - API reference: api.md
