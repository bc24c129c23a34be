conda:
  - python 3.12.*
wheels:
  - huggingface-hub==2.8.0
  - tenacity==9.2.1
