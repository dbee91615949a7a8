# micromamba create -f environment.yml && micromamba activate pfskans && make reproduce
name: pfskans
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - pytorch-cpu>=2.4  # for CUDA: pytorch-gpu
  - cloudpickle>=3
  - distributed>=2025.1
  - hatchling>=1.27
  - hypothesis>=6.100
  - ipywidgets>=8.1
  - joblib>=1.4
  - jupyterlab>=4.2
  - lazy-loader>=0.4
  - loky>=3.5
  - make
  - matplotlib-base>=3.9
  - mlxtend>=0.23
  - mypy>=1.11
  - nbval>=0.11
  - numba>=0.61
  - numpy>=2.0
  - pandas>=2.2.2
  - papermill>=2.6
  - pillow>=11.3
  - pooch>=1.8
  - pytest>=8
  - pyyaml>=6
  - ruff>=0.8
  - safetensors>=0.4
  - scikit-learn>=1.6
  - scipy>=1.15
  - seaborn>=0.13
  - tqdm>=4.66
  - pip
  - pip:
      - opencv-python-headless>=4.10.0.84
      - pykan>=0.2.8,<0.3
