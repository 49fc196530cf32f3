# UCX with CUDA support, Open MPI and the build tools, for hosts without root or with an old UCX.
# scripts/run and scripts/test create it when they need it, or when given --conda.
name: ferry
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ucx=1.22
  - openmpi=5
  - cmake>=3.18
  - ninja
  - pkg-config
