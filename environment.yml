# micromamba create -f environment.yml && micromamba activate pfskans && make reproduce
name: pfskans
channels:
  - conda-forge
dependencies:
  - python=3.15
  - make
  - pip
  - pip:  # conda-forge has no torch for this Python yet
      - --constraint constraints.txt
      - --editable .[test]
