"""Federated training as a plain loop over `torch.optim`, to test the engines against.

It takes its data, batches and initial weights from the product, and none of its arithmetic.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters
from torch.optim import lr_scheduler

from fl_core import Compute
from fl_core.data.batches import COUNT, ROWS, VIEW, cohort
from fl_core.objective import Simulator

OPTIMISERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
}


def vector(model):
    return parameters_to_vector(p for p in model.parameters() if p.requires_grad).detach()


class Rate:
    """A round schedule, by PyTorch's scheduler where it has one."""

    def __init__(self, part, initial, horizon):
        self.name, c = part.name, part.constants
        self.holder = holder = torch.optim.SGD([torch.zeros(1)], lr=initial)
        self.scheduler = {
            "lin": lambda: lr_scheduler.PolynomialLR(holder, horizon),
            "exp": lambda: lr_scheduler.ExponentialLR(holder, math.exp(-c["gamma"] / horizon)),
            "cos": lambda: lr_scheduler.CosineAnnealingLR(holder, horizon),
            "step": lambda: lr_scheduler.StepLR(holder, c["step"], c["factor"]),
            "plateau": lambda: lr_scheduler.ReduceLROnPlateau(holder, **c),
            "floor": lambda: lr_scheduler.LambdaLR(
                holder, lambda r: max(c["floor"], 1 / c["decay"] ** r)
            ),
        }.get(self.name, lambda: lr_scheduler.ConstantLR(holder, 1))()

    @property
    def value(self):
        return self.holder.param_groups[0]["lr"]

    def step(self, loss):
        self.holder.step()
        self.scheduler.step(*([loss] if self.name == "plateau" else []))


def local(model, settings, data, visit, lr, drift):
    """Train one client in place, and return its mean batch loss."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    start = vector(model)
    optimiser = OPTIMISERS[settings.client.name](trainable, lr=lr, **settings.client.constants)
    name, c = settings.client_scheduler.name, settings.client_scheduler.constants
    scheduler = {
        "none": lambda: None,
        "step": lambda: lr_scheduler.StepLR(optimiser, c["step"], c["factor"]),
        "plateau": lambda: lr_scheduler.ReduceLROnPlateau(optimiser, **c),
        "cosine": lambda: lr_scheduler.CosineAnnealingLR(optimiser, settings.local_epochs),
    }[name]()
    losses = []
    for draw in torch.from_numpy(visit.draws):
        x, y = data.batch(draw[ROWS, : draw[COUNT, 0]], draw[VIEW, : draw[COUNT, 0]])
        loss = F.cross_entropy(model(x.contiguous()).movedim(-1, 1), y)
        losses.append(loss.item())
        if settings.correction.name == "fedprox":
            away = parameters_to_vector(trainable) - start
            loss = loss + settings.correction.constants["mu"] / 2 * away.square().sum()
        if settings.correction.name == "scaffold":
            loss = loss + parameters_to_vector(trainable) @ drift
        optimiser.zero_grad()
        loss.backward()
        if settings.clip_norm:
            clip_grad_norm_(trainable, settings.clip_norm)
        optimiser.step()
        if scheduler and len(losses) % visit.steps_per_epoch == 0:
            epoch = losses[-visit.steps_per_epoch :]
            scheduler.step(*([sum(epoch) / len(epoch)] if name == "plateau" else []))
    return sum(losses) / len(losses)


def server_optimiser(settings, w):
    """The rule as a `torch.optim` optimiser on the gradient −D, where there is one."""
    name, c = settings.server.name, settings.server.constants
    if name == "fedadagrad":
        return torch.optim.Adagrad([w], eps=c["tau"], initial_accumulator_value=c["tau"] ** 2)
    return torch.optim.SGD([w], momentum=c.get("momentum", 0))


def train(settings):
    """The final model."""
    task = Simulator(Compute("cpu")).task(settings)
    model, data = copy.deepcopy(task.network.module).train(), task.data
    w = vector(model).clone()
    server, c = server_optimiser(settings, w), settings.server.constants
    server_rate = Rate(settings.server_schedule, settings.server_lr, settings.decay_rounds)
    client_rate = Rate(settings.client_schedule, settings.client_lr, settings.decay_rounds)
    m, v = torch.zeros_like(w), torch.full_like(w, c.get("tau", 0) ** 2)
    controls, sizes = torch.zeros(len(data.sizes), len(w)), torch.tensor(data.sizes).float()
    velocity, previous, spread_sum, hyper = 0 * w, 0 * w, 0.0, settings.server_lr

    for r in range(settings.rounds):
        visits = cohort(data, settings, r, task.least_batch)
        total = sum(sizes[visit.client] for visit in visits)
        mean_control = sizes @ controls / sizes.sum()
        update, loss, spread, buffers = 0 * w, 0.0, 0.0, {}
        for visit in visits:
            client, p, lr = copy.deepcopy(model), sizes[visit.client] / total, client_rate.value
            drift = mean_control - controls[visit.client]
            loss += p * local(client, settings, data, visit, lr, drift)
            delta = vector(client) - w
            update, spread = update + p * delta, spread + p * (delta @ delta)
            if lr > 0:
                controls[visit.client] -= mean_control + delta / (len(visit.draws) * lr)
            for name, buffer in client.named_buffers():
                buffers[name] = buffers.get(name, 0) + p * buffer

        eta, velocity = server_rate.value, c.get("momentum", 0) * velocity + update
        if server_rate.name == "fedexp" and settings.server.name == "fedavg":
            eta *= max(1, spread / (2 * (update @ update + 1e-3)))
        elif server_rate.name == "fedexp":
            spread_sum = spread + 0.45 * spread_sum
            eta *= spread_sum / (2 * (velocity @ velocity + 1e-3))
        elif server_rate.name == "fedhyper":
            eta = hyper = min(3, max(1 / 3, hyper + update @ previous))
        previous = update
        if settings.server.name in ("fedadam", "fedyogi"):
            m = torch.lerp(update, m, c["b1"])
            pull = (
                v - update**2
                if settings.server.name == "fedadam"
                else update**2 * torch.sign(v - update**2)
            )
            v = v - (1 - c["b2"]) * pull
            w += eta * m / (v.sqrt() + c["tau"])
        else:
            w.grad, server.param_groups[0]["lr"] = -update, float(eta)
            server.step()
        vector_to_parameters(w.clone(), [p for p in model.parameters() if p.requires_grad])
        for name, buffer in model.named_buffers():
            if buffer.is_floating_point():
                buffer.copy_(buffers[name])
        server_rate.step(float(loss))
        client_rate.step(None)
    return model


def distance(got, want, start=None):
    """Between two state dicts, relative to how far `want` has moved from `start` or from zero."""

    def flat(state):
        return torch.cat([state[name].flatten().double() for name in want])

    return float(
        (flat(got) - flat(want)).norm() / (flat(want) - (flat(start) if start else 0)).norm()
    )
