"""What the metrics are called on a terminal, and when the error alone would mislead."""

from collections.abc import Sequence

TITLES = {
    "error": "misclassified",
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log-loss",
    "brier": "Brier score",
    "balanced_accuracy": "balanced accuracy",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
RARE = 0.5  # of an even share of the rows: with two classes, a quarter of them


def has_rare_class(shares: Sequence[float] | None) -> bool:
    return bool(shares and min(shares) < RARE / len(shares))
