# The vendor images that engines are built in, by platform and builder.
# An image without a digest is resolved on first use, and held to that digest by weightsmith.lock.json.
# `wheels` are what an image lacks. They are installed beside it, for its `python`.
# `least_driver` is what its CUDA needs, and `host_libraries` what it takes from a Jetson, with their packages.
jetpack-6.1: &jetpack-6
  tensorrt:
    image: &l4t nvcr.io/nvidia/l4t-jetpack:r36.4.0@sha256:34ccf0f3b63c6da9eee45f2e79de9bf7fdf3beda9abfd72bbf285ae9d40bb673
    host_libraries: &dla {libnvdla_compiler.so: nvidia-l4t-dla-compiler}
    python: "3.10"
    wheels:
      - &numpy {name: numpy, version: 1.26.4, sha256: [d209d8969599b27ad20994c8e41936ee0964e6da07478d6c35016bc386b66ad4]}
  llamacpp:
    image: *l4t
    python: "3.10"
    wheels:
      - *numpy
      - &cmake
        name: cmake
        version: 4.5.2
        sha256:
          - 604b73941c2aea0996cdde82b60aaf010fc2b2af20a576d0ad1c60aa8f0accc2
          - 5e0d6b0a0e2a1feef1d9e6d5b902cc50778adffd5f1b0117981a50da08cb01cb
      - &ninja
        name: ninja
        version: 1.13.2
        sha256:
          - d775a5e43e9088f507a6250d57fcf5678eb31268c545feb5064ffeee33735622
          - 65a24341b5ac09fcadcc37082660be40a94174e51a937fabf6e2cae26225fa2c
      - &typing
        name: typing-extensions
        version: 4.16.0
        sha256: [481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8]
  # NVIDIA publishes no image of its Jetson branch, so this and the next are those of jetson-containers.
  trtllm:
    image: dustynv/tensorrt_llm:0.12-r36.4.0
    host_libraries: *dla
  mlc:
    image: dustynv/mlc:0.20.0-r36.4.0
    # It holds MLC of May 2025.
    has_only_plain_phi3: true
  # NVIDIA's build, since vLLM's own needs CUDA 13.
  vllm:
    image: ghcr.io/nvidia-ai-iot/vllm:latest-jetson-orin
jetpack-6.2: *jetpack-6

jetpack-7.0: &jetpack-7
  tensorrt:
    image: &tensorrt-25 nvcr.io/nvidia/tensorrt:25.08-py3
  llamacpp: &llamacpp
    image: *tensorrt-25
    python: "3.12"
    wheels: [*cmake, *ninja, *typing]
  # Its wheel is compiled against TensorRT 10.16 for every JetPack, and 25.08 has 10.13.
  edgellm: &edgellm
    image: nvcr.io/nvidia/tensorrt:26.05-py3
    python: "3.12"
    wheels:
      - name: tensorrt-edgellm
        version: 0.11.0
        sha256: [9e6722a5a250d0ba18665911a908aecfc9684722b9d56d944efe31fe6c889d9b]
  vllm: &vllm
    image: vllm/vllm-openai:v0.32.0
jetpack-7.1: *jetpack-7

jetpack-7.2:
  tensorrt:
    image: nvcr.io/nvidia/tensorrt:26.05-py3
  llamacpp:
    <<: *llamacpp
    image: nvcr.io/nvidia/tensorrt:26.05-py3
  edgellm: *edgellm
  vllm: *vllm

cuda:
  trtllm: &trtllm
    image: nvcr.io/nvidia/tensorrt-llm/release:1.2.1@sha256:33cd085b772947bd22b7273886539331420404e5d2a4a039945241945ff927b9
    least_driver: 580
  tensorrt: *trtllm
  llamacpp:
    <<: *llamacpp
    least_driver: 580
  vllm:
    <<: *vllm
    least_driver: 580
