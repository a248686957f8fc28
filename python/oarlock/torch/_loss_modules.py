"""Loss modules that are PyTorch's own in all but `forward`."""

import torch.nn.functional as F
from torch import Tensor, nn

from oarlock.torch import _class_losses as rows
from oarlock.torch import _ctc
from oarlock.torch import _elementwise_losses as elements
from oarlock.torch import _ranking_losses as ranking
from oarlock.torch._fallback import are_ours, is_scripting

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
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


class MSELoss(nn.MSELoss):
    """`mse_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.mse_loss(input, target, reduction=self.reduction)
        return F.mse_loss(input, target, reduction=self.reduction)


class L1Loss(nn.L1Loss):
    """`l1_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.l1_loss(input, target, reduction=self.reduction)
        return F.l1_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(nn.SmoothL1Loss):
    """`smooth_l1_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.smooth_l1_loss(input, target, beta=self.beta, reduction=self.reduction)
        return F.smooth_l1_loss(input, target, beta=self.beta, reduction=self.reduction)


class HuberLoss(nn.HuberLoss):
    """`huber_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.huber_loss(input, target, delta=self.delta, reduction=self.reduction)
        return F.huber_loss(input, target, delta=self.delta, reduction=self.reduction)


class SoftMarginLoss(nn.SoftMarginLoss):
    """`soft_margin_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.soft_margin_loss(input, target, reduction=self.reduction)
        return F.soft_margin_loss(input, target, reduction=self.reduction)


class HingeEmbeddingLoss(nn.HingeEmbeddingLoss):
    """`hinge_embedding_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.hinge_embedding_loss(
                input, target, margin=self.margin, reduction=self.reduction
            )
        return F.hinge_embedding_loss(input, target, margin=self.margin, reduction=self.reduction)


class MarginRankingLoss(nn.MarginRankingLoss):
    """`margin_ranking_loss` as a module."""

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input1, input2, target]):
            return elements.margin_ranking_loss(
                input1, input2, target, margin=self.margin, reduction=self.reduction
            )
        return F.margin_ranking_loss(
            input1, input2, target, margin=self.margin, reduction=self.reduction
        )


class KLDivLoss(nn.KLDivLoss):
    """`kl_div` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.kl_div(
                input, target, log_target=self.log_target, reduction=self.reduction
            )
        return F.kl_div(input, target, log_target=self.log_target, reduction=self.reduction)


class PoissonNLLLoss(nn.PoissonNLLLoss):
    """`poisson_nll_loss` as a module."""

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([log_input, target]):
            return elements.poisson_nll_loss(
                log_input,
                target,
                log_input=self.log_input,
                full=self.full,
                eps=self.eps,
                reduction=self.reduction,
            )
        return F.poisson_nll_loss(
            log_input,
            target,
            log_input=self.log_input,
            full=self.full,
            eps=self.eps,
            reduction=self.reduction,
        )


class GaussianNLLLoss(nn.GaussianNLLLoss):
    """`gaussian_nll_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return elements.gaussian_nll_loss(
                input, target, var, full=self.full, eps=self.eps, reduction=self.reduction
            )
        return F.gaussian_nll_loss(
            input, target, var, full=self.full, eps=self.eps, reduction=self.reduction
        )


class CTCLoss(nn.CTCLoss):
    """`ctc_loss` as a module."""

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        blank, reduction, zero_infinity = self.blank, self.reduction, self.zero_infinity
        if not is_scripting() and are_ours([log_probs, targets]):
            return _ctc.ctc_loss(
                log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity
            )
        return F.ctc_loss(
            log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity
        )


class NLLLoss(nn.NLLLoss):
    """`nll_loss` as a module."""

    def forward(
        self, input: Tensor, target: Tensor, divisor: Tensor | float | None = None
    ) -> Tensor:
        weight, ignored, reduction = self.weight, self.ignore_index, self.reduction
        if not is_scripting() and (divisor is not None or are_ours([input, target])):
            return rows.nll_loss(
                input, target, weight, None, ignored, None, reduction, divisor=divisor
            )
        if divisor is not None:
            raise NotImplementedError(
                "NLLLoss: divisor: TorchScript runs PyTorch's loss, which has none"
            )
        return F.nll_loss(input, target, weight, None, ignored, None, reduction)


class MultiMarginLoss(nn.MultiMarginLoss):
    """`multi_margin_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return rows.multi_margin_loss(
                input,
                target,
                p=self.p,
                margin=self.margin,
                weight=self.weight,
                reduction=self.reduction,
            )
        return F.multi_margin_loss(
            input,
            target,
            p=self.p,
            margin=self.margin,
            weight=self.weight,
            reduction=self.reduction,
        )


class MultiLabelSoftMarginLoss(nn.MultiLabelSoftMarginLoss):
    """`multilabel_soft_margin_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return rows.multilabel_soft_margin_loss(
                input, target, weight=self.weight, reduction=self.reduction
            )
        return F.multilabel_soft_margin_loss(
            input, target, weight=self.weight, reduction=self.reduction
        )


class MultiLabelMarginLoss(nn.MultiLabelMarginLoss):
    """`multilabel_margin_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return ranking.multilabel_margin_loss(input, target, reduction=self.reduction)
        return F.multilabel_margin_loss(input, target, reduction=self.reduction)


class CosineEmbeddingLoss(nn.CosineEmbeddingLoss):
    """`cosine_embedding_loss` as a module."""

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input1, input2, target]):
            return ranking.cosine_embedding_loss(
                input1, input2, target, self.margin, reduction=self.reduction
            )
        return F.cosine_embedding_loss(
            input1, input2, target, self.margin, reduction=self.reduction
        )


class TripletMarginLoss(nn.TripletMarginLoss):
    """`triplet_margin_loss` as a module."""

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        if not is_scripting() and are_ours([anchor, positive, negative]):
            return ranking.triplet_margin_loss(
                anchor,
                positive,
                negative,
                self.margin,
                self.p,
                self.eps,
                self.swap,
                reduction=self.reduction,
            )
        return F.triplet_margin_loss(
            anchor,
            positive,
            negative,
            self.margin,
            self.p,
            self.eps,
            self.swap,
            reduction=self.reduction,
        )


class TripletMarginWithDistanceLoss(nn.TripletMarginWithDistanceLoss):
    """`triplet_margin_with_distance_loss` as a module."""

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        library = ranking if are_ours([anchor, positive, negative]) else F
        loss: Tensor = library.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )
        return loss
