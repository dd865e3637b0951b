"""fl-hpo inside an Optuna script of one's own: a trial at a time, then a pack at a time."""

import optuna

import fl_core
import hpo

study = hpo.load("digits", set={"rounds": 20})
simple = optuna.create_study(direction=study.direction)
simple.optimize(study.objective, n_trials=5)
print("one at a time:", simple.best_value, simple.best_params)

settings = fl_core.Settings(data="digits", model="mlp", clients=20, per_round=5, rounds=20)
objective = fl_core.Objective(settings)
packed = optuna.create_study(direction="maximize")
for _ in range(3):
    trials = [packed.ask() for _ in range(10)]
    points = [{"client_lr": t.suggest_float("client_lr", 1e-3, 1, log=True)} for t in trials]
    for trial, result in zip(trials, objective.many(points), strict=True):
        packed.tell(trial, result.score or 0.0)  # a diverged run has no score
print("in packs:", packed.best_value, packed.best_params)
