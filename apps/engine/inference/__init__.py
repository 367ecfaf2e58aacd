"""Evaluation of stored models without torch, and their export to ONNX."""
