# mlx-lm and MLX's CPU backend, from their makers. It needs no PyTorch.
conda:
  - python 3.12.*
  - libstdcxx
wheel_glibc: "2.39"
wheels:
  - mlx[cpu]==0.32.5
  - mlx-lm==0.32.2
