"""A saving for simulations that fit hundreds of tables."""


def skip_draws(monkeypatch):
    """The fit stands for its bootstrap draws, which only a total uses."""
    monkeypatch.setattr("jaxposi.inference.fitting.diagnosis.bootstrap", lambda fitted, *_: [fitted])
