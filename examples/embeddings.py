"""Embeddings of users and films, trained on simulated ratings. Each step moves only its batch's rows."""

import numpy as np

import fastgd

N_USERS, N_FILMS, RANK, BATCH, STEPS, NOISE = 20_000, 2000, 8, 2048, 1500, 0.3

rng = np.random.default_rng(0)
tastes, traits = rng.normal(size=(N_USERS, 3)), rng.normal(size=(N_FILMS, 3)) / 3**0.5


def new_ratings(n):
    users, films = rng.integers(N_USERS, size=n), rng.integers(N_FILMS, size=n)
    return users, films, 3 + (tastes[users] * traits[films]).sum(axis=1) + rng.normal(0, NOISE, n)


params = {
    "users": rng.normal(0, 0.1, (N_USERS, RANK)).astype(np.float32),
    "films": rng.normal(0, 0.1, (N_FILMS, RANK)).astype(np.float32),
    "mean": np.array(3, np.float32),
}


def errors(users, films, ratings):
    return params["mean"] + (params["users"][users] * params["films"][films]).sum(axis=1) - ratings


held_out = new_ratings(20_000)
optimizer = fastgd.Adam(params, lr=fastgd.schedules.cosine(0.04, STEPS), state_dtype="bfloat16")
for step in range(1, STEPS + 1):
    users, films, ratings = new_ratings(BATCH)
    slope = errors(users, films, ratings)[:, None] / BATCH
    optimizer.step(
        {
            "users": fastgd.Rows(users, slope * params["films"][films]),
            "films": fastgd.Rows(films, slope * params["users"][users]),  # repeated rows are summed
            "mean": slope.sum(),
        }
    )
    if step % 500 == 0:
        print(f"step {step}: held-out error {errors(*held_out).std():.3f}; the noise alone is {NOISE}")
