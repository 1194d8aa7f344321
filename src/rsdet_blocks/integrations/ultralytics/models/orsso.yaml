# A three-level YOLO from ORSSO-DETR's blocks. Call rsdet_blocks' ultralytics.register() first.
nc: 10
legacy_head: true # YOLOv8's head; false gives YOLO11's
scales: # depth, width, and the most channels
  n: [0.34, 0.25, 1024]
  s: [0.34, 0.5, 1024]
  m: [0.67, 0.75, 768]
  l: [1.0, 1.0, 768]
  x: [1.34, 1.25, 768]

backbone: # from, repeats, module, arguments
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 2, FCM, [128]]
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 4, C3K2, [256]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 4, C3K2, [512]] # 6: stride 16
  - [-1, 1, Conv, [768, 3, 2]]
  - [-1, 2, C3K2, [768]] # 8: stride 32

head:
  - [-1, 1, EUCB, [512]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 2, C3K2, [512]]
  - [-1, 1, FCM, [512]] # 12
  - [-1, 1, EUCB, [256]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 2, C3K2, [256]]
  - [-1, 1, FCM, [256]] # 16: stride 8

  - [-1, 1, CondConvDownsample, [256, { factorized: true }]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 2, C3K2, [512]] # 19: stride 16
  - [-1, 1, CondConvDownsample, [512, { factorized: true }]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 2, C3K2, [768]] # 22: stride 32

  - [[16, 19, 22], 1, Detect, [nc]]
