"""The decoder: each layer reads the image around its queries' boxes, and improves them."""

from torch import Tensor, nn

from rsdet_blocks.transformer import MLP, SelfAttention
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.deformable import DeformableAttention
from rsdet_reference.models.detr.geometry import Predictions, to_logits
from rsdet_reference.models.detr.heads import box_head, class_head
from rsdet_reference.models.detr.overlap_hint import OverlapHint


class Decoder(nn.Module):
    def __init__(self, config: DetrConfig, levels: int) -> None:
        super().__init__()
        width, depth = config.width, range(config.decoder_layers)
        self.position = MLP(4, 2 * width, width)
        self.layers = nn.ModuleList(DecoderLayer(config, levels) for _ in depth)
        self.class_heads = nn.ModuleList(class_head(width, config.num_classes) for _ in depth)
        self.box_heads = nn.ModuleList(box_head(width) for _ in depth)
        self.hint = OverlapHint(width) if config.overlap_hint else None

    def forward(
        self,
        queries: Tensor,
        boxes: Tensor,
        memory: list[Tensor],
        ranked: int,
        visible: Tensor | None = None,
    ) -> list[Predictions]:
        """Each layer's predictions.

        The last `ranked` queries are the selected cells, best first. `visible[i, j]` lets query i
        attend to query j.
        """
        predictions = []
        for layer, classify, shift in zip(
            self.layers, self.class_heads, self.box_heads, strict=True
        ):
            boxes = boxes.detach()
            if self.hint is not None:
                queries = queries + self.hint(boxes, ranked)
            position = self.position(boxes.to(queries.dtype))
            queries = layer(queries, position, boxes, memory, visible)
            boxes = (to_logits(boxes) + shift(queries)).sigmoid()
            predictions.append(Predictions(classify(queries), boxes))
        return predictions


class DecoderLayer(nn.Module):
    def __init__(self, config: DetrConfig, levels: int) -> None:
        super().__init__()
        width = config.width
        self.attention = SelfAttention(width, config.heads)
        self.attention_norm = nn.LayerNorm(width)
        self.deformable = DeformableAttention(width, config.heads, levels, config.points)
        self.deformable_norm = nn.LayerNorm(width)
        self.feedforward = MLP(width, config.feedforward, width)
        self.feedforward_norm = nn.LayerNorm(width)

    def forward(
        self,
        x: Tensor,
        position: Tensor,
        boxes: Tensor,
        memory: list[Tensor],
        visible: Tensor | None,
    ) -> Tensor:
        x = self.attention_norm(x + self.attention(x, position, visible))
        x = self.deformable_norm(x + self.deformable(x + position, boxes, memory))
        return self.feedforward_norm(x + self.feedforward(x))
