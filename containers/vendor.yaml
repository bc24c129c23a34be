# The vendor images that engines are built in, by platform and builder.
# An image without a digest is resolved on first use, and held to that digest by weightsmith.lock.json.
# `wheels` are what an image lacks. They are installed beside it, for its `python`.
# `least_driver` is what its CUDA needs, and `host_libraries` what it takes from a Jetson, with their packages.
jetpack-6.1: &jetpack-6
  tensorrt:
    image: nvcr.io/nvidia/l4t-jetpack:r36.4.0@sha256:34ccf0f3b63c6da9eee45f2e79de9bf7fdf3beda9abfd72bbf285ae9d40bb673
    host_libraries: &dla {libnvdla_compiler.so: nvidia-l4t-dla-compiler}
    python: "3.10"
    wheels:
      - {name: numpy, version: 1.26.4, sha256: [d209d8969599b27ad20994c8e41936ee0964e6da07478d6c35016bc386b66ad4]}
  # NVIDIA publishes no image of its Jetson branch, so this and the next are those of jetson-containers.
  trtllm:
    image: dustynv/tensorrt_llm:0.12-r36.4.0
    host_libraries: *dla
  mlc:
    image: dustynv/mlc:0.20.0-r36.4.0
    # It holds MLC of May 2025.
    has_only_plain_phi3: true
jetpack-6.2: *jetpack-6

jetpack-7.0: &jetpack-7
  tensorrt:
    image: nvcr.io/nvidia/tensorrt:25.08-py3
  # Its wheel is compiled against TensorRT 10.16 for every JetPack, and 25.08 has 10.13.
  edgellm: &edgellm
    image: nvcr.io/nvidia/tensorrt:26.05-py3
    python: "3.12"
    wheels:
      - name: tensorrt-edgellm
        version: 0.11.0
        sha256: [9e6722a5a250d0ba18665911a908aecfc9684722b9d56d944efe31fe6c889d9b]
jetpack-7.1: *jetpack-7

jetpack-7.2:
  tensorrt:
    image: nvcr.io/nvidia/tensorrt:26.05-py3
  edgellm: *edgellm

cuda:
  trtllm: &trtllm
    image: nvcr.io/nvidia/tensorrt-llm/release:1.2.1@sha256:33cd085b772947bd22b7273886539331420404e5d2a4a039945241945ff927b9
    least_driver: 580
  tensorrt: *trtllm
