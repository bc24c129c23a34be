"""ONNX Runtime and ONNX Runtime GenAI, on the CPU."""
