"""YOLOv5s, and I-YOLO-V5 as three switches on it."""
