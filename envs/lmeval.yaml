# lm-evaluation-harness runs no model here, and so needs no PyTorch.
conda:
  - python 3.12.*
  - libstdcxx
  # These have no wheels.
  - rouge-score
  - sqlitedict
wheels:
  - lm-eval==0.4.13
  - tokenizers==0.23.*
without:
  # It is to be had only as source, and few tasks need it.
  - word2number
