"""A neural network in NumPy, trained on scikit-learn's digits by AdamW."""

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastgd

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split((X / 16).astype(np.float32), y, random_state=0)

rng = np.random.default_rng(0)
params = {
    "W1": rng.standard_normal((64, 64), np.float32) * (2 / 64) ** 0.5,
    "b1": np.zeros(64, np.float32),
    "W2": rng.standard_normal((64, 10), np.float32) * (1 / 64) ** 0.5,
    "b2": np.zeros(10, np.float32),
}


def forward(X):
    hidden = np.maximum(X @ params["W1"] + params["b1"], 0)
    return hidden, hidden @ params["W2"] + params["b2"]


def gradients(X, y):
    """Of the mean cross-entropy."""
    hidden, logits = forward(X)
    error = (softmax(logits, axis=1) - np.eye(10, dtype=np.float32)[y]) / len(y)
    back = error @ params["W2"].T * (hidden > 0)
    return {"W1": X.T @ back, "b1": back.sum(axis=0), "W2": hidden.T @ error, "b2": error.sum(axis=0)}


optimizer = fastgd.AdamW(params, lr=0.005, weight_decay=0.05)  # changes the arrays in place
for epoch in range(1, 31):
    for rows in np.array_split(rng.permutation(len(X)), len(X) // 32):
        optimizer.step(gradients(X[rows], y[rows]))
    if epoch % 10 == 0:
        print(f"epoch {epoch}: held-out accuracy {np.mean(forward(X_test)[1].argmax(axis=1) == y_test):.3f}")
