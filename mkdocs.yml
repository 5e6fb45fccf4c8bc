site_name: jcomp
site_description: Components of shifted images (TCA), of noisy counts (ePCA) and of both (glm), in JAX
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
      - A drifting movie: tutorials/movie.md
      - Spectra and chromatograms: tutorials/spectra.md
      - Cryo-EM particles: tutorials/particles.md
      - Photon counts: tutorials/photons.md
      - Single cells: tutorials/cells.md
      - Genotypes: tutorials/genotypes.md
      - Their data: data.md
  - Guides:
      - TCA: tca.md
      - Registering movies and spectra: movies.md
      - Sorting particles: particles.md
      - Transformations: transformations.md
      - ePCA: epca.md
      - When the noise is not what you said: noise.md
      - glm: glm.md
      - Derivatives: derivatives.md
      - Devices and scale: devices.md
  - Your files:
      - The command: command.md
      - Formats: files.md
      - Model files: models.md
      - scikit-learn and AnnData: ecosystem.md
  - Results:
      - The papers: reproduction.md
      - Your own experiment: experiments.md
      - Examples: examples.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Terms: terms.md
      - The maths: maths.md
      - API: api.md
      - Limits: limits.md
      - Changelog: changelog.md
      - Map of the code: contributing.md
