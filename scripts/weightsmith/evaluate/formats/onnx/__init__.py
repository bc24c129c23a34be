"""The gate for ONNX folders."""
