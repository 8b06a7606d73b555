Collections:
- Name: Similarity FCOS
  README: docs/similarity-fcos.md
Models:
- Name: first-look_mobilenetv4-s
  In Collection: Similarity FCOS
  Config: configs/taught/rtmdet_mobilenetv4-s_taught.py
  Weights: mmfsuav/weights/first-look_mobilenetv4-s.safetensors
  Metadata:
    Training Data: HIT-UAV and other sets with open terms
- Name: similarity-fcos_dinov2-s_default
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-s_default.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-s_default.safetensors
  Metadata:
    Training Data: NWPU VHR-10, DOTA, HIT-UAV, VisDrone, wide/train
- Name: similarity-fcos_dinov2-b_large
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-b_large.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-b_large.safetensors
  Metadata:
    Training Data: NWPU VHR-10, DOTA, HIT-UAV, VisDrone, wide/train
- Name: similarity-fcos_dinov2-s_open
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-s_open.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-s_open.safetensors
  Metadata:
    Training Data: HIT-UAV, the open sets of wide/train
- Name: similarity-fcos_dinov2-s_nwpu-split1
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-s_nwpu-split1.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-s_nwpu-split1.safetensors
  Metadata:
    Training Data: NWPU VHR-10, DOTA, HIT-UAV, VisDrone, wide/train without COCO
- Name: similarity-fcos_dinov2-s_nwpu-paper
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-s_nwpu-paper.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-s_nwpu-paper.safetensors
  Metadata:
    Training Data: NWPU VHR-10, DOTA
- Name: similarity-fcos_dinov2-s_fast
  In Collection: Similarity FCOS
  Config: configs/similarity_fcos/similarity-fcos_dinov2-s_fast.py
  Weights: mmfsuav/weights/similarity-fcos_dinov2-s_fast.safetensors
  Metadata:
    Training Data: NWPU VHR-10, DOTA, HIT-UAV, VisDrone, wide/train
