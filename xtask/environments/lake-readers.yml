# For `cargo xtask test --full`.
channels:
  - conda-forge
dependencies:
  - openjdk=17
  - pyspark=4.1.2
  - trino-server=434
