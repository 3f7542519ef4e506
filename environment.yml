# The servers and tools that `cargo xtask` installs.
channels:
  - conda-forge
dependencies:
  - minio-server=2025.01.20.14.49.07
  - mongo-tools=100.13.0
  - mongodb=8.3.7
  - openssh=10.5p1
  - patchelf=0.19.2
  - postgresql=18.6
  - python=3.13
  - time=1.10
