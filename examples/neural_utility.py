"""A logit whose utility is linear in cost and has a small neural network in time and age.

The travellers are simulated, so the answer is known: the coefficient of cost is -0.8.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import dcjax as dc

TRIPS, MODES, HIDDEN = 4_000, 3, 8
random = np.random.default_rng(0)

data = {
    "cost": random.uniform(0, 3, (TRIPS, MODES)),
    "time": random.uniform(-2, 2, (TRIPS, MODES)),
    "age": random.normal(size=TRIPS),
}
# A long trip hurts more than in proportion, and hurts the old most.
pain = np.logaddexp(0, 2 * data["time"] + data["age"][:, None])
data["mode"] = np.argmax(-0.8 * data["cost"] - pain + random.gumbel(size=pain.shape), axis=1)


def probabilities(params, trip):
    net = params["net"]
    inputs = jnp.stack([trip["time"], jnp.full(MODES, trip["age"])], axis=1)
    learnt = jnp.tanh(inputs @ net["weights"] + net["biases"]) @ net["outputs"]
    return jax.nn.softmax(params["cost"] * trip["cost"] + learnt)


def loglik(params, trip):
    # Many networks fit equally well. A standard normal prior on the weights picks one of them.
    prior = -0.5 * sum(jnp.sum(each**2) for each in params["net"].values())
    return jnp.log(probabilities(params, trip)[trip["mode"]]) + prior / TRIPS


start = {
    "cost": 0.0,
    "net": {
        "weights": random.normal(0, 0.5, (2, HIDDEN)),
        "biases": random.normal(0, 0.5, HIDDEN),
        "outputs": random.normal(0, 0.5, HIDDEN),
    },
}
method = dc.minibatch(optax.adam(0.02), size=128, epochs=15)
fit = dc.mle(loglik, start, data, method=method, predict=probabilities, cov="robust")

print(fit.iterations.groupby("method", sort=False).loglik.agg(["size", "last"]))
print(fit.delta(lambda params: {"cost": params["cost"]}))
