"""The decoder: each layer reads the image around its queries' boxes, and improves them."""

from torch import Tensor, nn

from rsdet_blocks import CloseLook, DeformableAttention, OverlapHint
from rsdet_blocks.transformer import MLP, SelfAttention
from rsdet_reference.models.detr.coder import BoxCoder, Predictions
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.heads import box_head, class_head


class Decoder(nn.Module):
    def __init__(self, config: DetrConfig, box_size: int) -> None:
        super().__init__()
        width, depth = config.width, range(config.decoder_layers)
        self.position = MLP(4, 2 * width, width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in depth)
        self.class_heads = nn.ModuleList(class_head(width, config.num_classes) for _ in depth)
        self.box_heads = nn.ModuleList(box_head(width, box_size) for _ in depth)
        self.hint = OverlapHint(width) if config.overlap_hint else None
        self.looks = nn.ModuleList(CloseLook(width) for _ in depth if config.close_look)

    def forward(
        self,
        queries: Tensor,
        boxes: Tensor,
        coder: BoxCoder,
        memory: list[Tensor],
        detail: Tensor | None,
        ranked: int,
        visible: Tensor | None = None,
    ) -> list[Predictions]:
        """Each layer's predictions.

        The last `ranked` queries are the selected cells, best first. `visible[i, j]` lets query i
        attend to query j.
        """
        predictions = []
        for depth, layer in enumerate(self.layers):
            boxes = boxes.detach()
            shares = coder.as_shares(boxes)
            if self.hint is not None:
                queries = queries + self.hint(boxes, ranked, coder.among(boxes[:, -ranked:]))
            if detail is not None:
                queries = queries + self.looks[depth](shares, detail)
            position = self.position(coder.described(boxes).to(queries.dtype))
            queries = layer(queries, position, shares, memory, visible)
            boxes = coder.moved(boxes, self.box_heads[depth](queries))
            predictions.append(Predictions(self.class_heads[depth](queries), boxes))
        return predictions


class DecoderLayer(nn.Module):
    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        width, levels = config.width, len(config.strides)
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
