# A four-level YOLO from I-YOLO-V5's blocks. Call rsdet_blocks' ultralytics.register() first.
nc: 10
scales: # depth, width, and the most channels
  n: [0.34, 0.25, 1024]
  s: [0.34, 0.5, 1024]
  m: [0.67, 0.75, 768]
  l: [1.0, 1.0, 768]
  x: [1.34, 1.25, 768]

backbone: # from, repeats, module, arguments
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 3, Res2Unit, [128]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 6, Res2Unit, [256]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 6, Res2Unit, [512]] # 6: stride 16
  - [-1, 1, Conv, [768, 3, 2]]
  - [-1, 3, Res2Unit, [768]] # 8: stride 32

head:
  - [-1, 1, nn.Upsample, [None, 2]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [512]] # 11
  - [-1, 1, nn.Upsample, [None, 2]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [256]] # 14
  - [-1, 1, nn.Upsample, [None, 2]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [128]] # 17: stride 4

  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 14], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [256]] # 20: stride 8
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 11], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [512]] # 23: stride 16
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 1, DenseBlock, [768]] # 26: stride 32

  - [[17, 20, 23, 26], 1, Detect, [nc]]
