Collections:
- Name: MS-RPN
  README: configs/ms_rpn/README.md
  Paper:
    Title: Small objects detection in UAV aerial images based on improved Faster R-CNN
  Metadata:
    Architecture: [InceptionResNet, DeconvNeck, MSRPNHead, Res5Head]
Models:
- Name: ms-rpn_slim_hit-uav
  In Collection: MS-RPN
  Config: configs/ms_rpn/ms-rpn_slim_hit-uav.py
  Weights: mmfsuav/weights/ms-rpn_slim_hit-uav.safetensors
  Metadata:
    Training Data: HIT-UAV
    Iterations: 5533
  Results:
  - Task: Object Detection
    Dataset: HIT-UAV
    Metrics:
      mAP50: 61.2
      miss rate: 16.7
      recall@100: 91.4
