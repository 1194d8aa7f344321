"""RT-DETR-R18 weights as `transformers` saves them, and as they are published."""

import re

from torch import Tensor

from rsdet_reference.models.detr.config import RTDETR_R18

CONFIG = RTDETR_R18
REPOSITORIES = {"coco": "PekingU/rtdetr_r18vd", "coco-o365": "PekingU/rtdetr_r18vd_coco_o365"}

# Applied in order. Where two spellings are listed, saved files differ from `state_dict()`.
_RENAMES = [
    (r"^model\.", ""),
    # Backbone
    (r"^backbone\.model\.embedder\.embedder", "backbone.stem"),
    (r"^backbone\.model\.encoder\.stages\.(\d)\.layers", r"backbone.stages.\1"),
    (r"\.layer\.", ".convs."),
    (r"\.shortcut\.1\.", ".shortcut."),
    (r"\.convolution\.", ".conv."),
    (r"\.normalization\.", ".norm."),
    # Encoder
    (r"^(\w+_input_proj\.\d)\.0", r"\1.conv"),
    (r"^(\w+_input_proj\.\d)\.1", r"\1.norm"),
    (r"^encoder_input_proj", "encoder.inputs"),
    (r"^encoder\.(encoder|aifi)\.0\.layers\.0", "encoder.aifi"),
    (r"\.lateral_convs\.", ".laterals."),
    (r"\.downsample_convs\.", ".downsamples."),
    (r"\.fpn_blocks\.", ".top_down."),
    (r"\.pan_blocks\.", ".bottom_up."),
    (r"\.bottlenecks\.(\d)\.conv1", r".units.\1.wide"),
    (r"\.bottlenecks\.(\d)\.conv2", r".units.\1.point"),
    (r"\.conv1\.", ".main."),
    (r"\.conv2\.", ".side."),
    (r"\.conv3\.", ".output."),
    # Transformer layers
    (r"\.self_attn\.q_proj", ".attention.query"),
    (r"\.self_attn\.k_proj", ".attention.key"),
    (r"\.self_attn\.v_proj", ".attention.value"),
    (r"\.self_attn\.(out|o)_proj", ".attention.out"),
    (r"\.self_attn_layer_norm", ".attention_norm"),
    (r"\.encoder_attn\.sampling_offsets", ".deformable.offsets"),
    (r"\.encoder_attn\.attention_weights", ".deformable.weights"),
    (r"\.encoder_attn\.value_proj", ".deformable.value"),
    (r"\.encoder_attn\.output_proj", ".deformable.out"),
    (r"\.encoder_attn_layer_norm", ".deformable_norm"),
    (r"(\.mlp)?\.fc1", ".feedforward.layers.0"),
    (r"(\.mlp)?\.fc2", ".feedforward.layers.1"),
    (r"\.final_layer_norm", ".feedforward_norm"),
    # Selection and heads
    (r"^decoder_input_proj", "selection.inputs"),
    (r"^enc_output", "selection.embed"),
    (r"^enc_score_head", "selection.class_head"),
    (r"^enc_bbox_head", "selection.box_head"),
    (r"^denoising_class_embed", "noisy_labels"),
    (r"^decoder\.query_pos_head", "decoder.position"),
    (r"^(decoder\.)?class_embed", "decoder.class_heads"),
    (r"^(decoder\.)?bbox_embed", "decoder.box_heads"),
]


def rename(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give the tensors the names that they have in our model."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed
