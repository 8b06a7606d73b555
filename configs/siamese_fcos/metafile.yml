Collections:
- Name: Siamese FCOS
  README: configs/siamese_fcos/README.md
  Paper:
    Title: A Fast and Accurate Few-Shot Detector for Objects with Fewer Pixels in Drone Image
    URL: https://doi.org/10.3390/electronics10070783
  Metadata:
    Architecture: [SwishDenseNet, ProductFPN, SiameseFCOSHead, SoftNMS]
Models:
- Name: siamese-fcos_swish-densenet_nwpu
  In Collection: Siamese FCOS
  Config: configs/siamese_fcos/siamese-fcos_swish-densenet_nwpu.py
  Weights: mmfsuav/weights/siamese-fcos_swish-densenet_nwpu.safetensors
  Metadata:
    Training Data: NWPU VHR-10
    Epochs: 18
  Results:
  - Task: Few-Shot Object Detection
    Dataset: NWPU VHR-10
    Metrics:
      base mAP50: 80.4
      novel mAP50: 39.7
