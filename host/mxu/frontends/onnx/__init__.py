"""The ONNX front end. docs/use/onnx.md is its manual."""
