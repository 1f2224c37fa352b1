"""Every public attack, with settings that suit the small victims."""

from isorobust import attacks

SETTINGS = {
    attacks.TSI: {"max_samples": 40},
    attacks.CTRI: {"max_samples": 2, "max_iter": 200, "step_size": 0.02},
    attacks.WorstCaseRotation: {},
    attacks.MinimalStretch: {},
    attacks.CarliniWagner: {"max_iter": 20},
    attacks.SpectralAttack: {"max_iter": 20, "bandwidth": 4},
    attacks.UniversalSpectralAttack: {"max_iter": 16, "k": 3, "bandwidth": 4},
    # The boxes lie farther from the boundary than the default budget reaches.
    attacks.PGD: {"eps": 0.7, "max_iter": 10},
    attacks.PointDrop: {"num_points": 38},
    attacks.PointAdd: {"num_points": 10, "max_iter": 20},
}


def maker(cls):
    """Makes such attacks. Those that turn nothing pass over `max_angle`."""

    def make(victim, **more):
        if "max_angle" not in cls.attack_params:
            more.pop("max_angle", None)
        return cls(victim, **{"verbose": False, **SETTINGS[cls], **more})

    return make
