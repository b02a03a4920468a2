project:
  type: website
  output-dir: _docs

filters:
  - unlink_source.lua

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    grid:
      body-width: 950px

website:
  title: xaipaper
  search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - manual/results.ipynb
      - section: Papers
        contents: papers/*.ipynb
      - section: Guides
        contents: guides/*.ipynb
      - section: Manual
        contents:
          - manual/running.md
          - manual/files.md
          - manual/departures.ipynb
          - manual/performance.ipynb
          - manual/architecture.md
      - section: Reference
        contents:
          - cli.ipynb
          - auto: commands
          - auto: explainers
          - auto: metrics
          - auto: auditing
          - auto: morphology
          - auto: fracture
          - auto: data
          - auto: models
          - auto: training
          - auto: studies
          - auto: reporting
          - auto: runtime
