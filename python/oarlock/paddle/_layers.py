"""Paddle's loss layers, with our functions in `forward`."""

from paddle import Tensor, nn

from oarlock.paddle import _class_losses, _ctc, _losses, _ranking_losses
from oarlock.paddle._function import accepting

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class BCELoss(nn.BCELoss):
    """`binary_cross_entropy` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.binary_cross_entropy(input, label, self.weight, self.reduction)


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    """`binary_cross_entropy_with_logits` as a layer."""

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return _losses.binary_cross_entropy_with_logits(
            logit, label, self.weight, self.reduction, self.pos_weight
        )


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`cross_entropy` as a layer."""

    @accepting({"target": "label"})
    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _class_losses.cross_entropy(
            input,
            label,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.soft_label,
            self.axis,
            self.use_softmax,
            self.label_smoothing,
        )


class CTCLoss(nn.CTCLoss):
    """`ctc_loss` as a layer."""

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        inputs = (log_probs, labels, input_lengths, label_lengths)
        return _ctc.ctc_loss(*inputs, self.blank, self.reduction, norm_by_times, self.zero_infinity)


class GaussianNLLLoss(nn.GaussianNLLLoss):
    """`gaussian_nll_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor:
        return _losses.gaussian_nll_loss(
            input, label, variance, self.full, self.epsilon, self.reduction
        )


class HingeEmbeddingLoss(nn.HingeEmbeddingLoss):
    """`hinge_embedding_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.hinge_embedding_loss(input, label, self.margin, self.reduction)


class KLDivLoss(nn.KLDivLoss):
    """`kl_div` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.kl_div(input, label, self.reduction, self.log_target)


class L1Loss(nn.L1Loss):
    """`l1_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.l1_loss(input, label, self.reduction)


class MSELoss(nn.MSELoss):
    """`mse_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.mse_loss(input, label, self.reduction)


class MarginRankingLoss(nn.MarginRankingLoss):
    """`margin_ranking_loss` as a layer."""

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return _losses.margin_ranking_loss(input, other, label, self.margin, self.reduction)


class MultiLabelSoftMarginLoss(nn.MultiLabelSoftMarginLoss):
    """`multi_label_soft_margin_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.multi_label_soft_margin_loss(input, label, self.weight, self.reduction)


class MultiMarginLoss(nn.MultiMarginLoss):
    """`multi_margin_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _class_losses.multi_margin_loss(
            input, label, self.p, self.margin, self.weight, self.reduction
        )


class NLLLoss(nn.NLLLoss):
    """`nll_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _class_losses.nll_loss(
            input, label, self._weight, self._ignore_index, self._reduction
        )


class PoissonNLLLoss(nn.PoissonNLLLoss):
    """`poisson_nll_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.poisson_nll_loss(
            input, label, self._log_input, self._full, self._epsilon, self._reduction
        )


class SmoothL1Loss(nn.SmoothL1Loss):
    """`smooth_l1_loss` as a layer."""

    @accepting({"target": "label"})
    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.smooth_l1_loss(input, label, self.reduction, self.delta, self.is_huber)


class SoftMarginLoss(nn.SoftMarginLoss):
    """`soft_margin_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _losses.soft_margin_loss(input, label, self.reduction)


class MultiLabelMarginLoss(nn.MultiLabelMarginLoss):
    """`multi_label_margin_loss` as a layer."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _ranking_losses.multi_label_margin_loss(input, label, self.reduction)


class CosineEmbeddingLoss(nn.CosineEmbeddingLoss):
    """`cosine_embedding_loss` as a layer."""

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor:
        return _ranking_losses.cosine_embedding_loss(
            input1, input2, label, self.margin, self.reduction
        )


class TripletMarginLoss(nn.TripletMarginLoss):
    """`triplet_margin_loss` as a layer."""

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return _ranking_losses.triplet_margin_loss(
            input, positive, negative, self.margin, self.p, self.epsilon, self.swap, self.reduction
        )


class TripletMarginWithDistanceLoss(nn.TripletMarginWithDistanceLoss):
    """`triplet_margin_with_distance_loss` as a layer."""

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return _ranking_losses.triplet_margin_with_distance_loss(
            input,
            positive,
            negative,
            self.distance_function,
            self.margin,
            self.swap,
            self.reduction,
        )
