site_name: jcomp
site_description: Registration, denoising and batch correction by PCA of misaligned images and noisy counts, in JAX
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            separate_signature: true
markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Which method: index.md
  - Tutorials:
      - Motion correction: tutorials/movie.md
      - Peak alignment: tutorials/spectra.md
      - Cryo-EM particles: tutorials/particles.md
      - EDS denoising: tutorials/photons.md
      - Single-cell RNA-seq: tutorials/cells.md
      - Genotypes: tutorials/genotypes.md
      - Where to get the data: data.md
  - Guides:
      - TCA: tca.md
      - Registration: movies.md
      - Sorting particles: particles.md
      - Transformations: transformations.md
      - ePCA: epca.md
      - Hot pixels and cosmic rays: noise.md
      - glm and batch correction: glm.md
      - Gradients: derivatives.md
      - GPUs and sharding: devices.md
  - Your files:
      - The command: command.md
      - Formats: files.md
      - Model files: models.md
      - scikit-learn and scanpy: ecosystem.md
  - Results:
      - The papers: reproduction.md
      - Your own experiment: experiments.md
      - Examples: examples.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Warnings: warnings.md
      - The maths: maths.md
      - API: api.md
      - Limits: limits.md
      - Changelog: changelog.md
      - Contributing: contributing.md
